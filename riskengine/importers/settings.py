"""The options of `riskengine import`."""

from riskengine.settings import Reading, option


class ImportOptions(Reading):
    rate: float | None = option(None, "A flat interest rate, as a decimal.", ge=-0.25, le=0.5)
    spot: float | None = option(None, "A chain's underlying price, in place of the file's.", gt=0)
    currency: str | None = option(None, "A broker account's currency, if the file leaves it open.")
    overwrite: bool = option(False, "Replace what an earlier import put in --out.")
