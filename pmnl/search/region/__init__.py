"""The likelihood region: its survey, the ranges of quantities over it, and whole profiles."""
