# Fit grf's causal forest to each CSV file given, and write FILE.out: seconds, the calibration test, then the effects.
# Usage: Rscript grf_forest.R TREES THREADS FILE...
suppressPackageStartupMessages(library(grf))
args <- commandArgs(trailingOnly = TRUE)
for (file in args[-(1:2)]) {
  trial <- read.csv(file)
  x <- as.matrix(trial[startsWith(names(trial), "x")])
  start <- proc.time()
  forest <- causal_forest(
    x, trial$y, trial$treat,
    W.hat = 0.5, clusters = trial[["cluster"]],
    num.trees = as.integer(args[1]), num.threads = as.integer(args[2]), seed = 1
  )
  took <- proc.time() - start
  t <- test_calibration(forest)["differential.forest.prediction", "t value"]
  figures <- c(took[["elapsed"]], took[["user.self"]] + took[["sys.self"]], t, predict(forest)$predictions)
  write(figures, paste0(file, ".out"), ncolumns = 1)
}
