# Arguments: the elimination ("linear" or "saturable"), the data, the number of threads, then start
# values: three typical logs, their SDs, the residual SD and, if saturable, log Km.
# Prints the seconds of one fit with its compile, then the log-likelihood and the estimates.
arguments <- commandArgs(trailingOnly = TRUE)
saturable <- arguments[1] == "saturable"
rows <- read.csv(arguments[2])
threads <- as.integer(arguments[3])
start <- as.numeric(arguments[-(1:3)])

# A conda environment keeps its compilers beside Rscript. Compiled models go to an empty folder.
beside <- dirname(Sys.getenv("PMNL_RSCRIPT_NLMIXR"))
Sys.setenv(PATH = paste(beside, Sys.getenv("PATH"), sep = .Platform$path.sep),
           rxTempDir = tempdir())
suppressMessages(library(nlmixr2est))
rxode2::setRxThreads(threads)

km <- if (saturable) list(bquote(log_km <- .(start[8])))
eliminated <- if (saturable) quote(loss * conc / (exp(log_km) + conc)) else quote(loss * conc)
oral <- eval(bquote(splice = TRUE, function() {
  ini({
    log_ka <- .(start[1])
    log_loss <- .(start[2])
    log_volume <- .(start[3])
    ..(as.list(km))
    sigma <- .(start[7])
    eta_ka ~ .(start[4]^2)
    eta_loss ~ .(start[5]^2)
    eta_volume ~ .(start[6]^2)
  })
  model({
    ka <- exp(log_ka + eta_ka)
    loss <- exp(log_loss + eta_loss)
    volume <- exp(log_volume + eta_volume)
    conc <- central / volume
    d/dt(depot) <- -ka * depot
    d/dt(central) <- ka * depot - .(eliminated)
    conc ~ add(sigma)
  })
}))
rows$CMT <- ifelse(rows$EVID == 1, "depot", "central")

seconds <- system.time({
  fit <- nlmixr2(oral, rows, "focei", foceiControl(print = 0, covMethod = "", calcTables = FALSE))
})[["elapsed"]]

numbers <- function(values) paste(sprintf("%.12g", values), collapse = ", ")
estimates <- c(
  sprintf('"typical": [%s]', numbers(fit$theta[c("log_ka", "log_loss", "log_volume")])),
  sprintf('"omega": [%s]', numbers(sqrt(diag(fit$omega)))),
  sprintf('"sigma": %s', numbers(fit$theta["sigma"])),
  if (saturable) sprintf('"log_km": %s', numbers(fit$theta["log_km"]))
)
cat(sprintf("\n[%.6f, [%.10f, {%s}]]\n", seconds, logLik(fit), paste(estimates, collapse = ", ")))
