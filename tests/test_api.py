"""The public functions, as a notebook would call them."""

import inspect
import subprocess
import sys

import pandas as pd
import pytest
from helpers import CALL, DATE, ROOT, assert_same_results, book, command_here, run, write_history

import riskengine
from riskengine.api.arguments import respelt

DAY = ROOT / "jobs/week/mon"
TEXT = "<script>alert('$x$')</script>"


def test_dataframes_give_the_bits_that_files_do(tmp_path):
    tables = {path.stem: pd.read_csv(path) for path in (DAY / "market").iterdir()}
    tables["spots"] = tables["spots"].set_index("underlying")
    tables["vols"] = tables["vols"].astype({"expiry": "datetime64[ns]"})
    tables["vols"] = tables["vols"].set_index(["underlying", "expiry"])
    history = pd.read_csv(DAY.parent / "history.csv", index_col=0, parse_dates=True)
    frames = {name: pd.read_csv(DAY.parent / f"{name}.csv") for name in ("stress", "limits")}
    frames |= {"market": tables, "history": history.rename_axis(None)}
    files = run(None, tmp_path / "files", job=DAY / "job.toml")
    found = run(
        pd.read_csv(DAY / "portfolio.csv"), tmp_path / "frames", job=DAY / "job.toml", **frames
    )
    assert_same_results(files, found)
    pd.testing.assert_frame_equal(files.limits, found.limits, check_exact=True)
    assert not found.summary["warnings"] and set(found.stress.kind) == {"stress"}
    assert not riskengine.compare(files, found).trades.pnl.any()  # it kept its own copies
    assert len(riskengine.trade_pnl(found, "sector", "energy", scenario="crash"))


def test_a_download_with_two_heading_rows_is_a_history(tmp_path):
    closes = write_history(tmp_path / "history.csv")[["X", "Y"]]
    download = pd.concat({"Close": closes, "Open": 2 * closes}, axis=1, names=["Price", "Ticker"])
    stock, options = book({"product": "stock", "underlying": "X", "spot": 100}), {"date": DATE}
    options |= {"window": 20, "days": 10}
    found = riskengine.backtest(stock, history=download.rename_axis("Date"), **options)
    assert found.days.pnl.tolist() == pytest.approx(list(100 * closes.X.pct_change()[-10:]))
    assert found.tests.exceptions[0] == found.days.exception.sum()


BAD_SPOTS = {"spots": pd.DataFrame({"underlying": ["X"], "spot": [-1]})}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"measures": "var"}, "need history="),
        ({"target_error": 2}, "target_error is 2"),
        ({"group_by": "desk"}, "group_by= names"),
        ({"market": BAD_SPOTS}, r"^market\['spots'\] has bad rows"),
        ({"market": {"spot": None}}, "did you mean 'spots'"),
        ({"market": BAD_SPOTS["spots"]}, "market is a DataFrame; give a folder, or a dict"),
        ({"stress": [1], "measures": "stress"}, "stress is a list; give a path or a DataFrame"),
        ({"stress": pd.DataFrame({"spot": [0.1]}), "measures": "stress"}, "^stress has no"),
        ({"scheduler": "x", "executor": "local"}, "not executor='local'"),
    ],
)
def test_errors_name_the_callers_argument(options, words):
    with pytest.raises(riskengine.InputError, match=words) as caught:
        riskengine.price(book(CALL), **options)
    assert "--" not in str(caught.value) and "parquet" not in str(caught.value)


def test_only_options_are_respelt_and_only_for_python(tmp_path):
    assert respelt("give --date YYYY-MM-DD.") == "give date='YYYY-MM-DD'."
    assert respelt("--decimal . or --decimal ,") == "decimal='.' or decimal=','"
    assert (
        respelt("/a/--out has '--window'; try --mpi=pmix")
        == "/a/--out has '--window'; try --mpi=pmix"
    )
    result = run(book(CALL), tmp_path / "run")
    result.export(target := tmp_path / "t.csv")
    with pytest.raises(riskengine.InputError, match="add overwrite=True"):
        result.export(target)
    assert "add --overwrite" in command_here("export", result.path, target).stderr


def test_a_run_shows_in_a_notebook_with_its_text_escaped(tmp_path):
    trades = book(CALL | {"trade_id": "good"}, CALL | {"trade_id": TEXT, "strike": TEXT}, book=TEXT)
    stress = pd.DataFrame({"scenario": [TEXT], "underlying": "*", "spot": -0.1})
    limits = pd.DataFrame({"level": ["book"], "name": TEXT, "measure": "value", "limit": 5})
    result = run(trades, tmp_path / "<b>", measures="stress", stress=stress, limits=limits)
    shown = result._repr_html_()
    assert shown.count("&lt;script&gt;") >= 5 and "1 failed" in shown and "incomplete" in shown
    for page in (shown, riskengine.compare(result, result)._repr_html_()):
        assert "<script" not in page and "&lt;script" in page
    assert "Run &lt;b&gt;" in shown and len(repr(result)) < len(str(tmp_path)) + 120


def test_importing_and_calibration(tmp_path):
    imports = ROOT / "jobs/imports"
    riskengine.import_file(imports / "treasury.csv", tmp_path)
    lines = riskengine.import_file(imports / "cboe.csv", tmp_path)
    result = run(None, tmp_path / "run", job=tmp_path / "job.toml")
    assert "smiles reprice" in lines[1] and result.summary["complete"]
    tables = {
        n: pd.read_csv(tmp_path / f"{n}.csv") for n in ("spots", "curves", "forwards", "vols")
    }
    fits = riskengine.calibrate(tables, device="cpu")
    command_here("calibrate", tmp_path, "--device=cpu", "--out", tmp_path / "fit.csv")
    pd.testing.assert_frame_equal(
        fits, pd.read_csv(tmp_path / "fit.csv"), atol=1e-4, check_dtype=False
    )
    assert fits.rms_vol_error[0] < 0.01


def test_every_public_function_is_typed():
    functions = filter(inspect.isfunction, (getattr(riskengine, n) for n in riskengine.__all__))
    signatures = list(map(inspect.signature, functions))
    assert len(signatures) == 11
    for own in signatures:
        kinds = [own.return_annotation, *(p.annotation for p in own.parameters.values())]
        assert inspect.Signature.empty not in kinds


@pytest.mark.parametrize("module", ["riskengine.api", "riskengine.cli.main"])
def test_slow_libraries_load_only_when_used(module):
    line = [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(line, text=True, cwd=ROOT).split())
    slow = {"scipy.stats", "scipy.optimize", "scipy.special", "matplotlib", "bokeh", "distributed"}
    assert module in loaded and not loaded & slow
