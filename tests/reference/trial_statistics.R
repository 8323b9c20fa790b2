# Writes trial_statistics.json: made-up tied and stratified data, what R's survival package makes of
# them, and group-sequential boundaries from gsDesign and rpact.
suppressMessages({ library(survival); library(gsDesign); library(rpact) })
set.seed(1)

case <- function(n, grain, n_strata) {
  d <- data.frame(arm = rbinom(n, 1, 0.5), site = sample(n_strata, n, replace = TRUE))
  death <- rweibull(n, 1.2, 10 * exp(0.3 * d$arm + 0.2 * d$site))
  censoring <- runif(n, 2, 40)
  d$time <- ceiling(pmin(death, censoring) / grain) * grain
  d$event <- as.integer(death <= censoring)
  formula <- Surv(time, event) ~ arm + strata(site)
  tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13)
  efron <- coxph(formula, d, ties = "efron", control = tight)
  curves <- survfit(Surv(time, event) ~ arm, d)
  table <- summary(curves, rmean = 12)$table
  milestone <- summary(curves, times = 8)
  list(data = as.list(d), efron = unname(coef(efron)), efron_se = sqrt(vcov(efron)[1]),
       breslow = unname(coef(coxph(formula, d, ties = "breslow", control = tight))),
       chi_square = survdiff(formula, d)$chisq, peto_chi_square = survdiff(formula, d, rho = 1)$chisq,
       median = unname(table[, "median"]), rmst = unname(table[, "rmean"]),
       rmst_se = unname(table[, "se(rmean)"]), survival_8 = milestone$surv, survival_8_se = milestone$std.err)
}

timing <- c(0.4, 0.7, 1)
bounds <- function(...) gsDesign(k = 3, test.type = 1, alpha = 0.025, timing = timing, ...)$upper$bound
design <- function(effect, ...) {
  d <- gsDesign(k = 3, test.type = 1, alpha = 0.025, timing = timing, sfu = sfLDOF)
  gsProbability(k = 3, theta = -log(effect) / 2, n.I = 300 * timing, a = rep(-20, 3), b = d$upper$bound)$upper$prob[, 1]
}
result <- list(
  cases = list(case(60, 2, 2), case(200, 1, 4), case(250, 0.001, 3)),
  timing = timing,
  boundaries = list(`obrien-fleming` = bounds(sfu = sfLDOF), pocock = bounds(sfu = sfLDPocock),
                    `-4` = bounds(sfu = sfHSD, sfupar = -4)),
  rpact_obrien_fleming = getDesignGroupSequential(typeOfDesign = "asOF", informationRates = timing)$criticalValues,
  crossing_at_hazard_ratio_0.75_of_300_events = design(0.75)
)
writeLines(jsonlite::toJSON(result, digits = 12, auto_unbox = TRUE), "trial_statistics.json")
