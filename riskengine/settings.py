"""Every option of a job. The command line and job files are both made from these fields."""

import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

Method: TypeAlias = Literal["auto", "analytic", "collocation", "lattice", "pde", "mc"]
Generator: TypeAlias = Literal["sobol", "philox", "tausworthe", "wallace"]
Switch: TypeAlias = Literal["auto", "on", "off"]

DEFAULT_TARGET_ERROR = 5e-4
MAX_PATHS = 2**30
MAX_STEPS = 1_000_000
MAX_SCENARIOS = 100_000
MAX_WORKERS = 4096
OWN_LEVELS = ("book", "underlying")  # of groups, which every run has
WORST_YEAR = "worst"


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


Listed = BeforeValidator(_split_commas)
Confidences: TypeAlias = Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Listed]


def option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default=default, description=description, **limits)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Reading(Options):
    """How to read what a file leaves ambiguous."""

    date: datetime.date | None = option(None, "Valuation date, YYYY-MM-DD.")
    decimal: Literal[".", ","] | None = option(None, "Decimal mark, where a file leaves it open.")
    date_order: Literal["dmy", "mdy"] | None = option(None, "How to read dates like 03/04/2026.")
    percent: Annotated[tuple[str, ...], Listed] = option(
        (), "Columns written in percent without the sign, such as vol,rate."
    )
    encoding: str | None = option(None, "Text encoding of files that are not Unicode.")
    sheet: Annotated[tuple[str, ...], Listed] = option(
        (), "Sheets to read from workbooks, in place of the one whose headings fit best."
    )


class Numerics(Options):
    """How trades are priced."""

    method: Method = option("auto", "Pricing method; a row's own wins over it.")
    model: Literal["auto", "black_scholes", "local_vol"] = option(
        "auto", "Of rows that name none. auto prices exotics on the whole surface."
    )
    steps: int | None = option(
        None, "Time steps of trees, grids and continuous-time paths.", ge=3, le=MAX_STEPS
    )
    rng: Generator = option("sobol", "Source of random paths.")
    paths: int | None = option(
        None, "Paths a trade, rounded up to a multiple of 1,024; no doubling.", ge=1, le=MAX_PATHS
    )
    target_error: float = option(
        DEFAULT_TARGET_ERROR, "Standard error to reach, over max(spot, price).", gt=0, lt=1
    )
    max_paths: int = option(2**27, "Where doubling stops.", ge=1024, le=MAX_PATHS)
    precision: Literal["mixed", "double"] = option("mixed", "Paths in FP32, or all in FP64.")
    seed: int = option(0, "Seed of every random stream.", ge=0, lt=2**63)
    streams: Literal["underlying", "trade"] = option(
        "underlying", "Share draws by underlying, so that hedges net, or not at all."
    )
    control_variates: Literal["auto", "off"] = option("auto", "Cancel noise with known means.")
    antithetic: Switch = option("auto", "Pair each pseudo-random path with its mirror image.")
    conditioning: Switch = option("auto", "Draw discrete barrier paths conditional on survival.")
    layout: Literal["auto", "spread", "thread"] = option(
        "auto", "All threads on each estimate, or a thread for each. The results are the same."
    )
    shared_samples: bool = option(False, "Simulate Europeans on one shared set of normals.")
    lattice: Literal["tiled", "wavefront", "hybrid", "threads", "serial"] = option(
        "tiled", "How --method lattice walks the tree."
    )
    pde_scheme: Literal["auto", "crank_nicolson", "explicit"] = option(
        "auto", "Time stepping of one-factor grids. Auto takes exponential steps where they pay."
    )
    mark_to: Literal["none", "vol", "spread"] = option(
        "none", "The input to shift until each row that has a market price is worth it."
    )
    smile: Literal["sticky_strike", "sticky_moneyness"] = option(
        "sticky_strike", "Whether a surface stays put when the spot moves."
    )


class Risk(Options):
    """What is measured."""

    measures: Annotated[tuple[str, ...], Listed] = option(
        ("price",), "Any of price,greeks,sensitivities,stress,var,mcvar."
    )
    sensitivities_by_trade: bool = option(False, "Add each trade's own rows to the sensitivities.")
    stress: Path | None = option(None, "File of stress scenarios.")
    ladder: bool | None = option(
        None, "Add the spot-by-vol ladder to stress. On if there is no other stress scenario."
    )
    replays: Annotated[tuple[str, ...], Listed] = option(
        (), "Date ranges of the history to replay as stress, such as 2020-02-19:2020-03-23."
    )
    history: Path | None = option(None, "File of daily market levels.")
    window: int = option(500, "Historical scenarios.", ge=1, le=MAX_SCENARIOS)
    stressed_window: str | None = option(
        None, "Dates of stressed VaR, as FROM:TO, or worst for the history's worst year."
    )
    horizon: int = option(1, "Days of the history that each scenario spans.", ge=1, le=250)
    vol_decay: float = option(
        0.0, "Damp a lone vol series' moves by (one month / expiry) to this power.", ge=0, le=2
    )
    revaluation: Literal["auto", "direct"] = option(
        "auto", "auto reads VaR's scenarios from a few exact valuations, where a check allows."
    )
    var_confidence: Confidences = option((0.99,), "Confidence levels of VaR.")
    es_confidence: Confidences = option((0.975,), "Confidence levels of expected shortfall.")
    proxies: dict[str, str] = option({}, "Stand-ins for short histories, as NAME=PROXY,...")
    mcvar_scenarios: int = option(2000, "Scenarios of Monte Carlo VaR.", ge=10, le=MAX_SCENARIOS)
    mcvar_distribution: Literal["normal", "student_t"] = option("normal", "Of the factors' moves.")
    mcvar_degrees: float | None = option(
        None, "Student-t degrees of freedom; fitted if not given.", gt=2
    )
    group_by: Annotated[tuple[str, ...], Listed] = option(
        (), "Tags, or terms such as expiry_month, to total by, besides book and underlying."
    )
    totals_only: Annotated[tuple[str, ...], Listed] = option(
        (), "Those of --group-by that need no VaR, ES or stress. One that is too large joins them."
    )
    limits: Path | None = option(None, "File of limits. A breach exits with 5.")

    @field_validator("stressed_window")
    @classmethod
    def _in_lower_case(cls, text: str | None) -> str | None:
        return text and text.strip().lower()

    @property
    def levels(self) -> tuple[str, ...]:
        """That risk is added up by, below the total."""
        return tuple(dict.fromkeys((*OWN_LEVELS, *self.group_by)))

    @property
    def tag_levels(self) -> tuple[str, ...]:
        """Those that --group-by adds."""
        return self.levels[len(OWN_LEVELS) :]

    @property
    def pnl_tags(self) -> tuple[str, ...]:
        """Those of them that have P&L of their own."""
        tags = self.tag_levels if self.has_scenarios else ()
        return tuple(level for level in tags if level not in self.totals_only)

    @property
    def has_scenarios(self) -> bool:
        return not {"stress", "var", "mcvar"}.isdisjoint(self.measures)


class Execution(Options):
    """Where the work runs. None of it changes a result, except the device."""

    device: Literal["auto", "cpu", "gpu"] = option("auto", "gpu is an error if there is none.")
    executor: Literal["auto", "local", "dask", "mpi"] = option(
        "auto", "auto uses Dask unless the job is too small to repay starting it."
    )
    workers: int | None = option(
        None, "Dask workers, or threads of a local run.", ge=1, le=MAX_WORKERS
    )
    scheduler: str | None = option(None, "Address or scheduler file of a running Dask cluster.")
    shards: int | None = option(None, "Number of shards.", ge=1, le=10_000)
    chunk_rows: int = option(
        250_000, "Rows of the portfolio that one task reads and adds up.", ge=1, le=50_000_000
    )
    dashboard: str = option("127.0.0.1:8787", "Where an embedded cluster serves its dashboard.")
    watchdog: float = option(900, "Seconds without progress after which a shard is stuck.", ge=1)


class Job(Execution, Risk, Numerics, Reading):
    portfolio: Path | None = option(None, "Portfolio file: CSV, Parquet or xlsx.")
    out: Path | None = option(None, "Run folder to write.")
    market: Path | None = option(None, "Folder of market tables.")
    payoffs: Path | None = option(None, "Python file of the payoffs that script rows name.")
    currency: str | None = option(None, "Reporting currency, if the book has several.")
    vol_source: Literal["surface", "realised"] = option(
        "surface", "Where a row without a vol gets one: the market folder, or 60 days of --history."
    )
    strict: bool = option(False, "Refuse the whole portfolio if any row is bad.")
    partitioned: bool = option(False, "Make trades.parquet a folder, with a file for each chunk.")
    overwrite: bool = option(False, "Replace a run that is already in --out.")

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        wants_history = {"var", "mcvar"} & set(self.measures) or self.replays
        if (wants_history or self.vol_source == "realised") and self.history is None:
            raise ValueError("var, mcvar, replays and realised volatility need --history FILE")
        if self.scheduler and self.executor in ("local", "mpi"):
            raise ValueError(f"--scheduler is for Dask, not --executor {self.executor}")
        if self.antithetic == "on" and self.rng == "sobol":
            raise ValueError(
                "Sobol points are already balanced: use --antithetic with another --rng"
            )
        if self.layout == "thread" and self.rng == "wallace":
            raise ValueError("Wallace's pool is shared by a warp: use --layout spread")
        if not {*self.totals_only} <= {*self.tag_levels}:
            raise ValueError("--totals-only must name some of the tags and terms of --group-by")
        if not self.var_confidence or not self.es_confidence:
            raise ValueError("give at least one confidence level for VaR and one for ES")
        return self
