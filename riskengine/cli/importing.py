"""Commands that turn other people's files into portfolios and markets."""

COMMANDS = ()
