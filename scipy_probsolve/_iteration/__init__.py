"""The loop (act, observe, step, infer), its stopping rules and its record."""
