"""What the engines that run Markov chains share: NUTS, its reruns, and mixing separate modes."""
