import pymc as pm

import pmnl as nl


@nl.model
def growth(
    age=nl.Covariate(),
    a=nl.RealNumber(100.0, prior=pm.Normal.dist(100, 30)),
    k=nl.RealNumber(0.01, prior=pm.Normal.dist(0.01, 0.01)),
    t0=nl.RealNumber(500.0, prior=pm.Normal.dist(500, 200)),
    sigma=nl.RealNumber(5.0, scale="log", prior=pm.LogNormal.dist(1.0, 0.5)),
):
    mu = a / (1 + pm.math.exp(-k * (age - t0)))
    return {"mu": mu, "circumference": pm.Normal.dist(mu, sigma)}
