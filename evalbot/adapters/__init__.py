"""Thin users of the evaluator: IRC, Telegram, the console and the web."""
