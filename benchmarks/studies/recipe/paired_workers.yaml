# @package _global_
# Two jobs, each given to two workers. Either one's right answer does the job.
defaults: [workers, _self_]

arena:
  workflow: {workers_a_job: 2}
  roles: {w5: null, w6: null}
