# Writes estimatr.json: estimatr's results on simulated trials.
#     Rscript tests/design_based/estimatr.R
library(estimatr)
set.seed(1)

people <- data.frame(block = rep(1:3, c(60, 80, 100)), pair = rep(1:120, each = 2), four = rep(1:60, each = 4))
people$x <- round(rnorm(240), 3)
people$old <- rbinom(240, 1, 0.4)
people$weight <- round(runif(240, 1, 4), 2)
people$village <- sort(c(1:24, sample(24, 216, replace = TRUE, prob = 1:24)))
people$school <- rep(1:48, each = 5)
people$district <- rep(1:4, each = 60)
people$simple <- sample(rep(0:1, c(170, 70)))
people$three <- sample(rep(0:2, c(100, 70, 70)))
people$blocked <- c(sample(rep(0:1, c(45, 15))), sample(rep(0:1, c(40, 40))), sample(rep(0:1, c(30, 70))))
people$paired <- as.vector(replicate(120, sample(0:1)))
people$in_fours <- as.vector(replicate(60, sample(c(0, 0, 1, 1))))
people$by_village <- sample(rep(0:1, c(15, 9)))[people$village]
people$by_school <- as.vector(sapply(c(3, 6, 6, 8), function(k) sample(rep(0:1, c(12 - k, k)))))[people$school]
people$school_pair <- (people$school + 1) %/% 2
people$by_school_pair <- as.vector(replicate(24, sample(0:1)))[people$school]
people$y <- round(people$x + people$block + rnorm(24)[people$village] + rexp(240) * (1 + people$simple), 3)
people$person <- 1:240
people$took <- rbinom(240, 1, plogis(-2 + 2.5 * people$simple + (people$y - 3) / 2))
people$village_took <- rbinom(240, 1, 0.7 * people$by_village)
people$centred <- people$x - mean(people$x)
people$second <- sample(rep(0:1, 120))
people$lost <- rbinom(240, 1, 0.1 + 0.2 * people$by_village)

# With each person as a cluster, CR2 is HC2, and its degrees of freedom are Satterthwaite's.
calls <- c(
  difference = "lm_robust(y ~ simple, people, clusters = person)",
  difference_hc2 = "difference_in_means(y ~ simple, people)",
  lin = "lm_lin(y ~ simple, ~ x + old, people, clusters = person)",
  lin_three_arms = "lm_lin(y ~ factor(three), ~ x, people, clusters = person)",
  blocked = "difference_in_means(y ~ blocked, people, blocks = block)",
  pairs = "difference_in_means(y ~ paired, people, blocks = pair)",
  fours = "lm_robust(y ~ in_fours + factor(four), people, clusters = person)",
  clusters = "difference_in_means(y ~ by_village, people, clusters = village)",
  lin_clusters = "lm_lin(y ~ by_village, ~ x, people, clusters = village)",
  blocked_clusters = "difference_in_means(y ~ by_school, people, blocks = district, clusters = school)",
  pairs_of_clusters = "difference_in_means(y ~ by_school_pair, people, blocks = school_pair, clusters = school)",
  subgroups = "lm_robust(y ~ by_village * old, people, clusters = village)",
  as_written = "lm_robust(y ~ by_school + x + factor(district), people, clusters = school)",
  weighted = "lm_robust(y ~ by_school + x + factor(district), people, weights = weight, clusters = school)",
  weighted_people = "lm_robust(y ~ simple + x + factor(four), people, weights = weight, clusters = person)",
  sampling_weights = "lm_robust(y ~ simple, people, weights = weight, clusters = person)",
  lin_weights = "lm_lin(y ~ simple, ~ x + old, people, weights = weight, clusters = person)",
  weighted_clusters = "lm_robust(y ~ by_village, people, weights = weight, clusters = village)",
  two_stage = "iv_robust(y ~ took | simple, people, clusters = person)",
  two_stage_clusters = "iv_robust(y ~ village_took | by_village, people, clusters = village)",
  two_stage_weights = "iv_robust(y ~ village_took | by_village, people, weights = weight, clusters = village)",
  two_stage_lin = "iv_robust(y ~ took + centred + simple:centred | simple * centred, people, clusters = person)",
  first_stage = "lm_robust(took ~ simple, people, clusters = person)",
  factorial = "lm_robust(y ~ I(simple - 0.5) * I(second - 0.5), people, clusters = person)",
  attrition = "lm_robust(lost ~ by_village, people, clusters = village)"
)
results <- lapply(calls, function(call) {
  table <- tidy(eval(parse(text = call)))
  list(call = call, table = table[!grepl("four\\)|district|Intercept", table$term), c("term", "estimate", "std.error", "df")])
})
frozen <- list(estimatr = as.character(packageVersion("estimatr")), results = results, people = as.list(people))
writeLines(jsonlite::toJSON(frozen, digits = 10, auto_unbox = TRUE), "tests/design_based/estimatr.json")
