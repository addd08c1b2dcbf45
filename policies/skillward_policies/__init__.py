"""The rules: the policy file, the grants made from it, and pure decisions that give their reasons."""
