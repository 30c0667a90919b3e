# Arguments: the data, then the initial rates and misclassification probabilities, row by row.
# Prints the median seconds of three refits, and the log-likelihood.
library(msm)

arguments <- commandArgs(trailingOnly = TRUE)
visits <- read.csv(arguments[1])
start <- matrix(as.numeric(arguments[-1]), ncol = 4, byrow = TRUE)

fit <- function() {
  result <- msm(state ~ years, subject = subject, data = visits,
                qmatrix = start[1:4, ], ematrix = start[5:8, ])
  stopifnot(result$foundse)
  -result$minus2loglik / 2
}

loglik <- fit()
seconds <- replicate(3, system.time(fit())[["elapsed"]])
cat(sprintf("[%.6f, %.10f]\n", median(seconds), loglik))
