"""Large packages as users use them, under the default limits on memory, threads and files."""

import io

import pytest

from evalbot import Sandbox, Settings

pd = pytest.importorskip("pandas")

MODULES = ["pandas", "pyarrow", "openpyxl", "matplotlib", "PIL", "mypy"]
TABLE = b"name,score\nann,3\nbob,4\n"


@pytest.fixture(scope="module", params=[[], MODULES], ids=["on first use", "preloaded"])
def lab(request):
    with Sandbox(modules=MODULES, preload=request.param, time_limit=60) as box:
        yield box


def made(result):
    assert (result.error, result.output) == (None, "")
    return result.files


@pytest.mark.parametrize(("kind", "name"), [("csv", "a.csv"), ("excel", "a.xlsx"), ("parquet", "a.parquet")])
def test_tables_go_in_and_come_out(lab, kind, name):
    table, file = pd.read_csv(io.BytesIO(TABLE)), io.BytesIO()
    getattr(table, f"to_{kind}")(file, index=False)
    code = f"t = pd.read_{kind}({name!r}); t.assign(score=t.score * 2).to_{kind}('out-{name}', index=False)"
    files = made(lab.evaluate(code, files={name: file.getvalue()}))
    assert list(files) == [f"out-{name}"]
    assert getattr(pd, f"read_{kind}")(io.BytesIO(files[f"out-{name}"])).values.tolist() == [["ann", 6], ["bob", 8]]


def test_a_csv_of_30_mb(lab):
    rows = b"".join(b"%d,%d.5,name number %d\n" % (n % 7, n, n) for n in range(1_000_000))
    result = lab.evaluate("int(pd.read_csv('a.csv').groupby('k').v.count().sum())", files={"a.csv": b"k,v,s\n" + rows})
    assert (result.error, result.data) == (None, 1_000_000)


def test_a_plot_that_pandas_draws(lab):
    result = lab.evaluate("pd.read_csv('a.csv').plot().figure.savefig('a.png')", files={"a.csv": TABLE})
    assert list(made(result)) == ["a.png"] and len(result.images) == 1
    size = lab.evaluate("from PIL import Image; Image.open('a.png').size", files=result.files)
    assert size.data == (640, 480)


def test_a_module_brings_what_it_requires(lab):
    assert lab.evaluate("import numpy, dateutil.parser; numpy.pi == np.pi").data is True
    assert lab.evaluate("import importlib.metadata as m; m.version('pandas')").data == pd.__version__
    assert lab.evaluate("import sympy").error == "ModuleNotFoundError: No module named 'sympy'"


def test_mypy_leaves_no_cache(lab):
    result = lab.evaluate("from mypy import api; api.run(['a.py'])[0]", files={"a.py": b"x: int = 'a'"})
    assert made(result) == {} and "Incompatible types in assignment" in result.data


def test_thread_pools_work_after_a_line_is_undone(lab):
    round_trip = "pd.DataFrame({'a': [1, 2]}).to_parquet('p'); int(pd.read_parquet('p').a.sum())"
    with lab.session() as session:
        assert session.evaluate(round_trip).data == 3
        assert session.evaluate("while True: pass\n", time_limit=0.2).status == "timeout"
        assert session.evaluate(round_trip).data == 3


def test_only_what_is_preloaded_is_loaded(lab):
    assert lab.evaluate("'pandas' in sys.modules").data is bool(lab.settings.preload)


def test_a_few_modules_are_preloaded_by_default_and_many_are_not():
    assert Settings(modules=MODULES[:4]).preload == MODULES[:4]
    assert Settings(modules=MODULES[:5]).preload == []
