# The `durvalumab` study as a careful R user would run it: rxode2 on every core,
# the transit delay in closed form, everything else vectorised, 100 trials to a call.
# usage: Rscript durvalumab_rxode2.R POOL.csv REPLICATES      (prints one line of JSON)
suppressMessages(library(rxode2))
args <- commandArgs(trailingOnly = TRUE)
pool <- read.csv(args[1])
replicates <- as.integer(args[2])
cores <- parallel::detectCores()
setRxThreads(cores)
set.seed(1)

n_patients <- 500
scans <- c(6, 12, seq(16, 104, 8))
times <- sort(c(scans, 52))
omega <- chol(matrix(c(.465, .368, -.282, .368, .778, 0, -.282, 0, .776), 3))
box_cox <- function(eta, gamma) expm1(gamma * eta) / gamma

# Death and dropout share one tumour link here, so one integral serves both.
model <- rxode2({
  size(0) <- baseline
  x <- transit_rate * t
  active <- 1 - delayed * exp(-x) * (1 + x + x * x / 2)
  d/dt(size) <- growth * size - kill * size * size * active
  d/dt(exposure) <- exp(min(0.0076 * size + (size / baseline - 1), 25))
})

run_trials <- function(n_trials) {
  n <- n_trials * n_patients
  who <- lapply(pool, `[`, sample.int(nrow(pool), n, replace = TRUE))
  eta <- matrix(rnorm(3 * n), n) %*% omega
  ic <- who$pdl1_ic / 100 - 0.2
  individual <- data.frame(
    baseline = who$baseline_sld,
    growth = 0.076 * (1 + 0.616 * who$liver) * exp(box_cox(eta[, 1], -2.63)),
    kill = 0.00145 * (1 + 1.08 * ic) * (pmin(who$baseline_sld, 145) / 59.9)^-1.24 * exp(box_cox(eta[, 2], 0.033)),
    transit_rate = 3 / (4.49 * exp(eta[, 3])),
    delayed = as.numeric(runif(n) > 0.489)
  )
  solved <- suppressWarnings(rxSolve(model, individual, et(times), rtol = 1e-4, atol = 1e-6,
                                     cores = cores, returnType = "data.frame"))
  size <- matrix(solved$size, n, byrow = TRUE)
  exposure <- matrix(solved$exposure, n, byrow = TRUE)
  death_rate <- 0.0057 * (1 - 0.568 * (who$pdl1_tc / 100 - 0.05)) * (1 - 0.7625 * ic) * 2.03^who$liver *
    (who$hemoglobin / 11.3)^-1.89 * (who$albumin / 3.81)^-1.5
  death_level <- rexp(n) / death_rate
  dropout_left <- rexp(n)
  nadir <- who$baseline_sld
  progressed <- responded <- logical(n)
  previous <- 0
  for (j in match(scans, times)) {
    dropout_left <- dropout_left - 0.0072 * exp(progressed) * (exposure[, j] - previous)
    previous <- exposure[, j]
    scanned <- dropout_left > 0 & exposure[, j] < death_level
    responded <- responded | (scanned & size[, j] + 3.6 * rnorm(n) < 0.7 * who$baseline_sld)
    progressed <- size[, j] > 1.2 * nadir & size[, j] > nadir + 5
    nadir <- pmin(nadir, size[, j])
  }
  alive <- exposure[, match(52, times)] < death_level
  cbind(shrinkage_30 = colMeans(matrix(responded, n_patients)), survival_1y = colMeans(matrix(alive, n_patients)))
}

invisible(run_trials(2))
chunks <- diff(unique(c(seq(0, replicates, 100), replicates)))
seconds <- system.time(trials <- do.call(rbind, lapply(chunks, run_trials)))[["elapsed"]]
cat(jsonlite::toJSON(c(list(seconds = seconds, patients_per_second = replicates * n_patients / seconds),
                       as.list(colMeans(trials))), auto_unbox = TRUE), "\n")
