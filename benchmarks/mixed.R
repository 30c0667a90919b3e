# Arguments: the peer ("tmb", "tmb_first", "nlme" or "lme4"), the data, then any start values.
# Prints seconds and the log-likelihood: the median of three refits, or one fit with its compile.
# Every fit includes its standard errors.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
rows <- read.csv(arguments[2])
start <- as.numeric(arguments[-(1:2)])
suppressMessages(library(sub("tmb.*", "TMB", peer), character.only = TRUE))

compile_template <- function() {
  file.copy("benchmarks/mixed_oral.cpp", tempdir())
  setwd(tempdir())
  compile("mixed_oral.cpp", flags = "-O2", framework = "TMBad")
  dyn.load(dynlib("mixed_oral"))
}

by_tmb <- function() {
  parameters <- list(typical = start[1:3], log_omega = log(start[4:6]), log_sigma = log(start[7]),
                     eta = matrix(0, max(rows$subject) + 1, 3))
  objective <- MakeADFun(as.list(rows), parameters, random = "eta", DLL = "mixed_oral",
                         silent = TRUE)
  found <- nlminb(objective$par, objective$fn, objective$gr)
  stopifnot(found$convergence == 0, sdreport(objective, skip.delta.method = TRUE)$pdHess)
  -found$objective
}

oral <- function(hours, dose, lka, lcl, lv) {
  ka <- exp(lka)
  ke <- exp(lcl - lv)
  dose * ka / (exp(lv) * (ka - ke)) * (exp(-ke * hours) - exp(-ka * hours))
}

by_nlme <- function() {
  logLik(nlme(conc ~ oral(hours, dose, lka, lcl, lv), rows, fixed = lka + lcl + lv ~ 1,
              random = pdDiag(lka + lcl + lv ~ 1), groups = ~subject, start = start[1:3]))
}

by_lme4 <- function() {
  logLik(lmer(score ~ 1 + (1 | rater) + (1 | item), rows, REML = FALSE))
}

fit <- switch(peer, tmb = , tmb_first = by_tmb, nlme = by_nlme, lme4 = by_lme4)
seconds <- system.time({
  if (startsWith(peer, "tmb")) compile_template()
  loglik <- fit()
})[["elapsed"]]
if (peer != "tmb_first") seconds <- median(replicate(3, system.time(fit())[["elapsed"]]))
cat(sprintf("\n[%.6f, %.10f]\n", seconds, loglik))
