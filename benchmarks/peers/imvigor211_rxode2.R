# The `imvigor211` study as a careful R user would run it: rxode2 on every core for the
# cumulative hazard, death times interpolated on the scan grid, survival::coxph for each trial.
# usage: Rscript imvigor211_rxode2.R POOL.csv REPLICATES      (prints one line of JSON)
suppressMessages({ library(rxode2); library(survival) })
args <- commandArgs(trailingOnly = TRUE)
pool <- read.csv(args[1])
replicates <- as.integer(args[2])
cores <- parallel::detectCores()
setRxThreads(cores)
set.seed(1)

n_patients <- 900
times <- c(21, seq(63, 378, 63), seq(462, 798, 84))

model <- rxode2({
  size <- baseline * exp(min(growth * t - kill / decay * (1 - exp(-decay * t)), 30))
  d/dt(cumulative) <- shape / 627 * ((t + 1e-9) / 627)^(shape - 1) * exp(min(risk + 0.0076 * size, 5))
})

analyse <- function(trial) {
  fit <- coxph(Surv(time, event) ~ arm + strata(stratum), trial)
  c(hazard_ratio = exp(unname(coef(fit))), success = fit$score > qchisq(0.95, 1) && coef(fit) < 0, events = fit$nevent)
}

run_trials <- function(n_trials) {
  n <- n_trials * n_patients
  who <- lapply(pool, `[`, sample.int(nrow(pool), n, replace = TRUE))
  arm <- rep_len(0:1, n)
  hemoglobin <- who$hemoglobin - 120.5
  individual <- data.frame(
    baseline = 55.03 * exp(rnorm(n, 0, 0.64) - 0.016 * (who$albumin - 39) + 0.0038 * (who$crp - 25) + 0.00044 * (who$ldh - 267)),
    growth = 0.0023 * exp(rnorm(n, 0, 1.10) - 0.023 * hemoglobin),
    kill = 0.0067 * exp(rnorm(n, 0, 0.93) - 0.88 * arm),
    decay = 0.023 * exp(rnorm(n, 0, 1.23) - 1.44 * arm),
    shape = 1.45 * exp(-0.28 * arm),
    risk = -0.5 * arm + 0.41 * who$ecog + 0.0016 * (who$alp - 117) + 0.042 * (who$nlr - 5) - 0.015 * hemoglobin
  )
  solved <- suppressWarnings(rxSolve(model, individual, et(times), rtol = 1e-4, atol = 1e-6,
                                     cores = cores, returnType = "data.frame"))
  cumulative <- cbind(0, matrix(solved$cumulative, n, byrow = TRUE), Inf)
  grid <- c(0, times, 1e6)
  level <- rexp(n)
  j <- rowSums(cumulative < level)
  below <- cumulative[cbind(seq_len(n), j)]
  above <- cumulative[cbind(seq_len(n), j + 1)]
  death <- grid[j] + (grid[j + 1] - grid[j]) * (level - below) / (above - below)
  follow_up <- pmin(794 - 398 * sqrt(runif(n)), rexp(n, -log(0.95) / 365.25))
  patients <- data.frame(time = pmin(death, follow_up), event = death <= follow_up, arm = arm,
                         stratum = who$liver + 2 * (who$pdl1_level == 2))
  trials <- split(patients, rep(seq_len(n_trials), each = n_patients))
  do.call(rbind, parallel::mclapply(trials, analyse, mc.cores = cores))
}

invisible(run_trials(2))
chunks <- diff(unique(c(seq(0, replicates, 100), replicates)))
seconds <- system.time(trials <- do.call(rbind, lapply(chunks, run_trials)))[["elapsed"]]
cat(jsonlite::toJSON(list(seconds = seconds, patients_per_second = replicates * n_patients / seconds,
                          median_hazard_ratio = median(trials[, 1]), power = mean(trials[, 2]),
                          events = mean(trials[, 3])), auto_unbox = TRUE), "\n")
