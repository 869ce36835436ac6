"""From a conversation to the tokens that are learnt, through any model's chat template."""
