"""Holds the busy paths to budgets of instructions, with no timing: ./dev budgets."""
