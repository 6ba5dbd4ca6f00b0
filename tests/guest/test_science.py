"""numpy, sympy and matplotlib in the jail."""

import io

import pytest

from evalbot import Sandbox

Image = pytest.importorskip("PIL.Image")


@pytest.fixture(scope="module")
def lab():
    with Sandbox(modules=["numpy", "sympy", "matplotlib"], time_limit=30) as box:
        yield box


def sizes(result):
    assert result.error is None
    return [Image.open(io.BytesIO(image)).size for image in result.images]


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("np.arange(3) * 2", "array([0, 2, 4])"),
        ("float(np.linalg.det(np.eye(300) @ np.eye(300)))", "1.0"),
        ("import numpy.fft; from numpy.random import default_rng; numpy.array is np.array", "True"),
        ("x = sp.Symbol('x'); sp.integrate(sp.cos(x), x)", "sin(x)"),
        ("from sympy.abc import x; from sympy import *; solve(x**2 - 4)", "[-2, 2]"),
        ("x = sp.Symbol('x'); float(sp.lambdify(x, sp.sin(x))(0))", "0.0"),
        ("sp.sympify('abs(-2) * x + 3!'), sp.parse_expr('x + x', evaluate=False)", "(2*x + 6, x + x)"),
        ("from mpl_toolkits.mplot3d import Axes3D; import mpmath; Axes3D.name", "'3d'"),
    ],
)
def test_values(lab, code, value):
    result = lab.evaluate(code)
    assert (result.error, result.value, result.output) == (None, value, "")


def test_they_are_absent_unless_named(box):
    assert box.evaluate("np").error == "NameError: name 'np' is not defined"
    assert box.evaluate("import numpy").error == "ModuleNotFoundError: No module named 'numpy'"


@pytest.mark.parametrize("code", ["np.random.rand()", "sp.randprime(2, 10**15)"])
def test_random_is_fresh_in_each_evaluation(lab, code):
    assert len({lab.evaluate(code).value for _ in range(4)}) == 4


def test_a_seed_holds_in_a_session(lab):
    with lab.session() as repl:
        repl.evaluate("np.random.seed(42)")
        drawn = [repl.evaluate("np.random.rand()").data for _ in range(2)]
    assert drawn == lab.evaluate("np.random.seed(42); np.random.rand(2).tolist()").data


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("plt.plot([1, 2])", 1),
        ("plt.title('$x^2$'); plt.show()", 1),
        ("plt.plot([1]); plt.show(); plt.bar([1], [2]); plt.show(); plt.close('all')", 2),
        ("import matplotlib.pyplot as p; p.style.use('ggplot'); p.hist([1, 2]); p.tight_layout()", 1),
        ("plt.figure().add_subplot(projection='3d').plot([1, 2], [1, 2], [1, 2])", 1),
        ("x = sp.Symbol('x'); sp.plot(x**2)", 1),
        ("plt.plot([1]); plt.close()", 0),
    ],
)
def test_figures_come_back(lab, code, count):
    result = lab.evaluate(code)
    assert (sizes(result), result.output) == ([(640, 480)] * count, "")


def test_figures_past_the_fourth_are_left_out(lab):
    result = lab.evaluate("for _ in range(6): plt.figure()")
    assert len(result.images) == 4
    assert "first 4 of 6" in result.output


def test_large_figures_are_scaled_down(lab):
    assert sizes(lab.evaluate("plt.figure(figsize=(400, 100))")) == [(4096, 1024)]
    noise = lab.evaluate("plt.figure(figsize=(12, 12)); plt.imshow(np.random.rand(900, 900, 3).astype('f'))")
    assert sizes(noise)[0][0] < 1200
    assert len(noise.images[0]) <= 2_000_000


def test_a_figure_stays_current_in_a_session_and_shows_when_it_changes(lab):
    lines = [
        ("fig, ax = plt.subplots()", 1),
        ("ax.plot([1, 2])", 1),
        ("plt.title('a'); assert ax.get_title() == 'a'", 1),
        ("plt.savefig(io.BytesIO())", 0),
        ("plt.show()", 1),
        ("plt.xlabel('b'); assert ax.get_xlabel() == 'b'", 1),
        ("ax.grid()", 1),
        ("fig", 1),
        ("plt.title('c'); plt.plot([1]); assert len(ax.lines) == 1", 1),
        ("1", 0),
    ]
    with lab.session() as repl:
        assert [(code, len(sizes(repl.evaluate(code)))) for code, _ in lines] == lines
        assert len(repl.evaluate("plt.plot([3, 1]); 1 / 0").images) == 1
        assert not repl.evaluate("plt.title('$x^^$')").ok
        assert repl.evaluate("1").ok


def test_a_session_gives_figures_in_order_with_the_output(lab):
    seen = []
    with lab.session(on_output=seen.append, on_image=lambda png: seen.append("|")) as repl:
        result = repl.run("for n in range(5): print(n, end=''); plt.plot([n]); plt.show()")
    assert "".join(seen) == "0|1|2|3|4Only the first 4 of 5 figures are shown.\n"
    assert len(result.images) == 4


def test_plots_work_without_warming():
    with Sandbox(modules=["matplotlib"], warm=False, time_limit=30) as box:
        assert sizes(box.evaluate("plt.plot([1, 2])")) == [(640, 480)]


def test_a_figure_can_be_saved(lab):
    assert lab.evaluate("plt.plot([1, 2]); plt.savefig('a.png')").files["a.png"].startswith(b"\x89PNG")
