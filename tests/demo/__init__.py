"""The tour that ./dev demo gives."""
