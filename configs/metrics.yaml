# What each metric of metrics.jsonl means, for the report and the manual. A * stands for a name; the first match counts.
# A metric under val/ means the same as the one without, in validation.
"train/acc": The share of episodes whose final answer is right.
"train/score": The final answer's score, rescaled to between 0 and 1 if its function has a range.
"train/tokens": Tokens that all roles wrote in an episode.
"seating/*/acc": The share of right final answers with the policies in this order of roles.
"source/*/*": The same metrics, and the reward function's own, for one data source.
"train/seat/*/payoff": A seat's mean payoff in self-play. It says nothing about strength.
"train/seat/*/win": The share of self-play games in which the seat had the highest payoff.
"train/against/*/payoff": The mean payoff against this opponent, over all seats.
"train/against/*/*/payoff": The mean payoff in one seat, against this opponent.
"train/against/*/*/win": The share of games won in one seat, against this opponent.
"role/*/acc": The share of the role's own answers that are right, where they are graded. It is left out if a workflow returned only some of them as they stood.
"role/*/reward": The mean reward of the role's turns, as the credit rule gave it.
"role/*/reward/*": One named part of the role's reward.
"role/*/own/*": The score that the role's own reward function gives its turns, or another number that it returns.
"role/*/baseline": The role's moving baseline after the step, averaged over the data sources.
"role/*/tokens": Tokens in one of the role's turns.
"role/*/truncated": The share of the role's answers that ran into their token limit.
"policy/*/reward": The mean reward of the policy's turns, in whichever roles it had.
"policy/*/grad_norm": The gradient's norm before clipping. It is 0 in a step without an update.
"policy/*/entropy": How much the policy's answers vary, in nats a token. Near 0 it has stopped exploring. Where no pass computes it, it is minus the sampled tokens' mean log-probability.
"policy/*/signal": The share of the policy's turns that have an advantage. The others teach nothing.
"policy/*/logprob_gap": The largest difference between the sampler's and the trainer's log-probability of a token. Top-p below 1 alone adds up to -log(top_p).
"policy/*/logprob_gap_mean": The mean of those differences, over the tokens that were trained on.
"policy/*/lr": The policy's learning rate.
"policy/*/kl_loss": The policy's estimated divergence from the reference model.
"policy/*/updated": 1 if the step changed the policy's weights.
"policy/*/flat_groups": Groups whose rewards were all equal.
"policy/*/lone_turns": Turns with no other in their group.
"policy/*/unscored_turns": Turns that had no reward, and were left out.
"policy/*/row_tokens": Tokens in the policy's rows, prompts included. A conversation is one row.
"distance/*": The Frobenius distance between two adapters' changes to one model's weights.
"critic/vf_loss": The critic's loss.
"credit/nobody/score": The team's score with every role at its baseline.
"credit/*": What the credit rule gave this role in an episode.
"blame/role/*": The share of first errors that were this role's.
"blame/found": The share of failures in which a first error was found.
"blame/questions": Questions to the judge in the search for a first error.
"blame/repairs": Later turns that put a failure's first error right.
"cost/generations": Generations an episode, with its replays and judges.
"cost/tokens": Sampled tokens an episode, with its replays and judges.
"cost/gradings": Calls of the reward function an episode.
"count/tokens": All that the step sampled, with replays, judges and what a recipe tried out.
"count/failed_episodes": Episodes that raised an error or ran out of time. They are left out of training, of every mean and of count/episodes.
"count/illegal_moves": Games that ended in an illegal move, and episodes whose program crashed on an answer in the wrong format.
"count/missed_formats": Answers that missed the JSON Schema or the tool call that the program asked for.
"count/refused_requests": Requests that the gateway answered with an error. The run prints the first of each kind.
"count/unseen_turns": Answers that came after the program had stopped waiting for them. They are not trained on.
"count/diverged_replays": Replays in which the program did not ask again what it had asked, so that earlier turns could not be held fixed.
"count/overlong_games": Episodes that were ended for passing arena.max_turns or the prompt limit. They get the lowest score, or arena.game.overlong if it is set, and are trained on.
"count/uneven_rewards": Episodes in which one role's turns share a group and got different rewards.
"count/failed_candidates": Candidates for a turn that could not be graded or credited. They are left out of their group.
"count/gen_batches": With dynamic sampling, how often the step drew problems.
"count/dropped_problems": Problems in which no role that learns had a signal. They count in the metrics, and are not trained on.
"count/surplus_problems": Problems with a signal that came after the step was full. They count in the metrics, and are not trained on.
"count/missing_problems": How many problems the step still lacked when it could draw no more.
"count/*": How often this happened in the step. The run warns of each kind once.
"timing_s/*": Seconds for the whole step, for sampling (gen), for the updates (update_actor) or for validation (testing).
"perf/throughput": Prompt and answer tokens a second and rank, over the turns that may be trained on.
"agon/conversion_rate": The share of wrong drafts that got a right challenge.
"agon/regression_rate": The share of right drafts that got a wrong challenge.
"agon/copy_rate": The share of wrong drafts whose answer the challenger repeats.
"agon/leak_rate": The share of summaries in which the draft's answer is still visible.
"agon/both_fail": The share of problems on which both policies' drafts are wrong.
"agon/failure_overlap": Of the problems that either policy drafts wrongly, the share that both do. At 1 they have not grown apart.
"routing/oracle_acc": The share of episodes in which some candidate was right.
"routing/regret": The share of episodes in which a candidate was right and another was chosen.
"routing/brier": The squared error of the chosen candidate's predicted reward.
"routing/entropy": The entropy of the routing distribution, in nats.
"routing/share/*": How often this role's candidate is chosen.
"routing/specialization": The share routed to the specialist whose words the problem has most of.
"router/*": A metric of the router's own training.
"scope/gate/*": The share of the challenger's tasks that pass this gate.
"scope/difficulty": The solver's mean score on a task that the challenger wrote.
"scope/in_band": The share of the challenger's tasks that are fit for the pool.
"scope/task_written": The share of the challenger's turns that end in a task.
"scope/rubric": The weighted share of a rubric's criteria that the answer meets.
"scope/rubric_unreadable": The share of tasks for which no rubric could be read.
"scope/challenger_searches": Valid searches in a challenger's turn.
"scope/searches": Valid searches in a solver's turn.
"scope/source_retrieved": The share of the solver's turns that found the task's own passage.
"scope/answered": The share of the solver's turns that end in an answer.
"scope/answer_tokens": Tokens in the solver's final answer.
"scope/exact_match": The share of short answers that equal a gold.
"scope/f1": A short answer's overlap in words with the gold.
"pool/lost/*": Tasks that the pool lost for this reason.
"pool/*": The size of SCOPE's task pool, the rounds that filled it, or the share of tasks kept.
"distill/kl": The KL from the student to its teacher, in nats a token. It is the mean of log p_student - log p_teacher over the sampled tokens.
"r_zero/well_formed": The share of the challenger's turns that end in a question.
"r_zero/in_band": The share of the challenger's turns whose question is fit for the pool.
"r_zero/label_checked": The share of majority labels that a program could check.
"r_zero/label_acc": The share of those labels that are true. In validation, the accuracy of the solver's majority vote.
"exploitability": What a best reply would win against the policy. It is 0 at an equilibrium.
