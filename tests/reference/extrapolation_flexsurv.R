# flexsurv's maxima, for tests/test_extrapolation_reference.py. Run from the repository's root with
# TGISIM_DATA set. Background mortality: US 2018, age 62, 60% men at the start.
suppressMessages(library(flexsurv))
folder <- Sys.getenv("TGISIM_DATA")
life <- read.csv(file.path(folder, "life_tables/us_2018.csv"))
background <- function(years) {
  by_sex <- lapply(c("male", "female"), function(sex) {
    rate <- life$hazard_per_year[life$sex == sex & life$age >= 62]
    whole <- floor(years)
    list(h = rate[whole + 1], S = exp(-c(0, cumsum(rate))[whole + 1] - rate[whole + 1] * (years - whole)))
  })
  men <- 0.6 * by_sex[[1]]$S; women <- 0.4 * by_sex[[2]]$S
  list(h = (men * by_sex[[1]]$h + women * by_sex[[2]]$h) / (men + women), H = -log(men + women))
}
nice <- read.csv(file.path(folder, "nice_data_cuts/ipd.csv"))
curves <- lapply(split(nice, nice$curve), function(d) data.frame(time = d$time, event = d$status))
for (trial in c("Checkmate017_1", "Checkmate057_1A")) {
  d <- read.csv(file.path(folder, "kmdata_ipd", paste0(trial, ".csv")))
  for (arm in unique(d$arm)) curves[[paste0(trial, "/", arm)]] <- d[d$arm == arm, ]
}
example <- read.csv("examples/data/patients.csv")
curves$example <- transform(example, time = time / (365.25 / 12))
curves$example_arm <- curves$example
standard <- c(exponential = "exp", weibull = "weibull", gompertz = "gompertz", lognormal = "lnorm",
              loglogistic = "llogis", gamma = "gamma", generalized_gamma = "gengamma")
scales <- c(hazard = "hazard", odds = "odds", probit = "normal")
rows <- list()
for (curve in names(curves)) for (relative in c(FALSE, TRUE)) {
  d <- curves[[curve]]
  expected <- background(d$time / 12)
  d$b <- expected$h / 12
  formula <- if (curve == "example_arm") Surv(time, event) ~ arm else Surv(time, event) ~ 1
  for (model in c(names(standard), paste0("spline_", rep(names(scales), each = 2), "_", 1:2))) {
    parts <- strsplit(model, "_")[[1]]
    spline <- parts[1] == "spline"
    fit <- tryCatch(suppressWarnings(
      if (spline && relative) flexsurvspline(formula, data = d, bhazard = b, k = as.integer(parts[3]), scale = scales[[parts[2]]])
      else if (spline) flexsurvspline(formula, data = d, k = as.integer(parts[3]), scale = scales[[parts[2]]])
      else if (relative) flexsurvreg(formula, data = d, bhazard = b, dist = standard[[model]])
      else flexsurvreg(formula, data = d, dist = standard[[model]])), error = function(e) NULL)
    valid <- !is.null(fit)
    if (valid && spline) {
      x <- seq(min(fit$knots), max(fit$knots), length.out = 2000)
      valid <- all(dbasis(fit$knots, x) %*% fit$res[seq_along(fit$knots), "est"] > 0)
    }
    last <- if (is.null(fit)) c(NA, NA) else fit$res.t[nrow(fit$res.t), c("est", "se")]
    rows[[length(rows) + 1]] <- data.frame(curve, relative, model, valid,
      log_likelihood = if (is.null(fit)) NA else round(fit$loglik, 5),
      background = round(relative * sum(expected$H), 5), last = signif(last[[1]], 6), last_se = signif(last[[2]], 6))
  }
}
write.csv(do.call(rbind, rows), "tests/reference/extrapolation_flexsurv.csv", row.names = FALSE, quote = FALSE)
