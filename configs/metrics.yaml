# What each metric in metrics.jsonl means, for the report and the manual. A * matches any name; the first match is used.
# A metric under val/ is the validation counterpart of the metric without that prefix.
"train/acc": The fraction of episodes whose final answer is correct.
"train/score": The mean score of the final answers, rescaled to [0, 1] if the reward function has a range.
"train/tokens": The mean number of tokens that all roles together generated in an episode.
"seating/*/acc": The accuracy of the final answers under one role assignment. Its name lists the policies in the order
  of their roles, as in a-b.
"seating/*/score": The mean score of the final answers under one role assignment.
"file/*/*": The score, the accuracy or the payoff on one data file, if there are several.
"mean_of_files/*": In validation, the mean over the data files. Each file counts equally, whatever its size.
"mean_of_sources/*": In validation, the mean over the data sources. Each source counts equally, whatever its size.
"source/*/*": The score, the accuracy or another value that the reward function returns, averaged over one data source.
"train/seat/*/payoff": The role's mean payoff in self-play. It does not measure playing strength.
"train/seat/*/win": The fraction of self-play games in which the role had the highest payoff.
"train/against/*/payoff": The policy's mean payoff against this opponent, over all roles.
"train/against/*/*/payoff": The policy's mean payoff against this opponent, in one role.
"train/against/*/*/win": The fraction of games that the policy won against this opponent, in one role.
"role/*/acc": The accuracy of the role's own answers, if they are graded. It is not logged if the workflow returned only
  some of them unchanged, since those would be a biased sample.
"role/*/score": The mean score of the role's own answers, if they are graded.
"role/*/reward": The mean reward that the credit rule gave the role's turns.
"role/*/reward/*": The mean of one named component of the role's reward.
"role/*/own/*": The mean score from the role's own reward function, or the mean of another value that this function
  returns.
"role/*/baseline": The baseline of the role's moving_baseline estimator after the step, averaged over the data sources.
"role/*/tokens": The mean number of tokens generated in one of the role's turns.
"role/*/truncated": The fraction of the role's answers that reached their token limit.
"policy/*/reward": The mean reward of the policy's turns, over all of its roles.
"policy/*/grad_norm": The norm of the policy's gradient before clipping. It is 0 in a step without an update.
"policy/*/entropy": The policy's entropy, in nats per token. Near 0, the policy has stopped exploring. If no forward
  pass computes the entropy, it is estimated as the sampled tokens' mean negative log-prob.
"policy/*/signal": The fraction of the policy's turns that have a non-zero advantage. The other turns give no policy
  gradient.
"policy/*/logprob_gap": The largest difference between the rollout server's and the trainer's log-prob of a token. A
  top-p below 1 can by itself add up to -log(top_p).
"policy/*/logprob_gap_mean": The mean difference between the rollout server's and the trainer's log-prob, over the
  tokens that were trained on.
"policy/*/lr": The policy's learning rate.
"policy/*/kl_loss": The estimated KL divergence between the policy and the reference model.
"policy/*/updated": 1 if the step changed the policy's weights, and otherwise 0.
"policy/*/flat_groups": The number of zero-variance groups, in which all rewards were equal.
"policy/*/lone_turns": The number of turns in singleton groups, which have nothing to be compared with.
"policy/*/unscored_turns": The number of turns that had no reward, and so were not trained on.
"policy/*/row_tokens": The number of tokens in the policy's training sequences, including prompts. A multi-turn
  conversation is one sequence.
"distance/*": How far two policies on one model have diverged, as the Frobenius distance between their adapters' weight
  updates.
"critic/vf_loss": The value loss of PPO's critic.
"credit/nobody/score": The team's mean score in replays that replace every role with its baseline.
"credit/*": The mean credit that the credit rule gave this role per episode.
"blame/role/*": The fraction of the first errors found by blame that this role made.
"blame/found": The fraction of episodes with an incorrect answer in which blame found a first error.
"blame/questions": The mean number of judge queries in one search for a first error.
"blame/repairs": The mean number of later turns that repaired an episode's first error.
"cost/generations": The mean number of generations per episode, including replays and judges.
"cost/tokens": The mean number of sampled tokens per episode, including replays and judges.
"cost/gradings": The mean number of calls of the reward function per episode.
"count/tokens": The total number of tokens sampled in the step, including replays, judges and a recipe's extra rollouts.
"count/failed_episodes": The number of episodes that raised an error or timed out. They are excluded from training, from
  every mean and from count/episodes.
"count/illegal_moves": The number of games that ended with an illegal move, plus episodes whose program crashed on a
  wrongly formatted answer.
"count/missed_formats": The number of answers that did not match the JSON Schema, or lacked the tool call, that the
  program requested.
"count/refused_requests": The number of requests that the gateway answered with an error. The run prints the first error
  of each kind.
"count/unseen_turns": The number of answers that arrived after the program had stopped waiting for them. They are not
  trained on.
"count/diverged_replays": The number of replays in which the program did not repeat its original requests, so that the
  earlier turns could not be held fixed.
"count/overlong_games": The number of episodes that were ended for exceeding arena.max_turns or the prompt length limit.
  They are trained on with the lowest score, or with arena.game.overlong if it is set.
"count/uneven_rewards": The number of episodes in which turns of one role were in the same group but got different
  rewards.
"count/failed_candidates": With branching by turn, the number of candidate answers that could not be graded or credited.
  They are excluded from their group.
"count/gen_batches": With dynamic sampling, the number of batches of problems that the step drew.
"count/dropped_problems": With dynamic sampling, the number of problems that gave no trained role a learning signal.
  They count in the metrics, but are not trained on.
"count/surplus_problems": With dynamic sampling, the number of usable problems that arrived after the batch was full.
  They count in the metrics, but are not trained on.
"count/missing_problems": With dynamic sampling, the number of problems that the batch still lacked when no more could
  be drawn.
"count/*": The number of times that the named event occurred in the step. The run warns once about each kind of fault.
"timing_s/*": The time in seconds for the whole step (step), rollouts (gen), policy updates (update_actor) or validation
  (testing).
"perf/throughput": Prompt and response tokens per second per rank, counting the turns that may be trained on.
"agon/conversion_rate": The fraction of incorrect drafts for which the challenger's answer was correct.
"agon/regression_rate": The fraction of correct drafts for which the challenger's answer was incorrect.
"agon/copy_rate": The fraction of incorrect drafts whose answer the challenger repeated.
"agon/leak_rate": The fraction of draft summaries that still reveal the draft's answer to the challenger.
"agon/both_fail": The fraction of problems on which both policies' drafts are incorrect.
"agon/failure_overlap": Among the problems on which either policy's draft is incorrect, the fraction on which both are.
  At 1, the two policies fail on exactly the same problems.
"routing/oracle_acc": The fraction of episodes with at least one correct candidate, which is the accuracy of a perfect
  router.
"routing/regret": The fraction of episodes in which the router chose an incorrect candidate although a correct one
  existed.
"routing/brier": The mean squared error of the reward that the router predicted for the chosen candidate.
"routing/entropy": The entropy of the router's distribution over the candidates, in nats.
"routing/share/*": The fraction of episodes in which the router chose this role's candidate.
"routing/specialization": The fraction of problems routed to the specialist whose keywords match the problem best.
"router/*": A statistic of the router's own training, namely its loss, replay buffer size, temperature or epsilon.
"scope/gate/*": The fraction of the challenger's tasks that pass this quality gate.
"scope/difficulty": The solver's mean score on the tasks that the challenger wrote. A lower value means harder tasks.
"scope/in_band": The fraction of the challenger's tasks that qualify for the pool, with a solver score inside pool.band.
"scope/task_written": The fraction of the challenger's turns that end with a task.
"scope/rubric": The weighted fraction of a rubric's criteria that the solver's answer meets.
"scope/rubric_unreadable": The fraction of tasks for which the judge wrote no usable rubric.
"scope/challenger_searches": The mean number of valid searches in a challenger turn.
"scope/searches": The mean number of valid searches in a solver turn.
"scope/source_retrieved": The fraction of the solver's turns that retrieved the passage that the task was written from.
"scope/answered": The fraction of the solver's turns that end with an answer.
"scope/answer_tokens": The mean length of the solver's final answer, in tokens.
"scope/exact_match": The fraction of short answers that exactly match a ground truth.
"scope/f1": The mean word-level F1 between a short answer and the ground truth.
"pool/lost/*": The number of candidate tasks that were rejected from SCOPE's pool for this reason.
"pool/*": A statistic of SCOPE's task pool, namely its size (tasks), the rounds that filled it (rounds) or the fraction
  of tasks kept (yield).
"distill/kl": The KL divergence from the student to its teacher, in nats per token. It is the mean of log p_student -
  log p_teacher over the sampled tokens.
"r_zero/well_formed": The fraction of the challenger's turns that end with a well-formed question.
"r_zero/in_band": The fraction of the challenger's turns whose question qualifies for the pool, with a majority vote
  share inside the band.
"r_zero/label_checked": The fraction of majority-vote labels that a program could check.
"r_zero/label_acc": The fraction of the checked majority-vote labels that are correct. In validation, it is the accuracy
  of the solver's majority vote.
"exploitability": How much a best response would gain against the policy, averaged over the players. It is 0 at a Nash
  equilibrium.
