# @package _global_
# The limit on a prompt is that of a seat's whole conversation.
data:
  max_prompt_length: 12288
  max_response_length: 2048
