"""OpenAI's protocol in front of the roles, for programs in training and for `verl-arena serve`."""
