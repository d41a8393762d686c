"""The checkup in a real Jupyter kernel, and its report in Chromium."""

import sys

import nbformat

TRAIN = """
import looptap, torch

def train(clears):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(200):
        x = torch.randn(32, 8)
        if clears:
            optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), x.sum(1, True)).backward()
        optimizer.step()
"""
CELLS = [
    TRAIN,
    "with looptap.Run() as first:\n    train(False)\nfirst.report()",
    "with looptap.Run():\n    train(True)\n    raise KeyboardInterrupt",
    "with looptap.Run() as run:\n    train(True)\nreport = run.report()",
    "print(report.verdict, report.facts['steps'], run.folder != first.folder)",
    "print((found := first.report().findings[0]).kind, found.evidence['line'])",
]


def test_a_kernel_makes_several_runs_and_shows_the_page(box, browser, binding_cache):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbformat.write(notebook, box / "n.ipynb")
    jupyter = sys.executable, "-m", "nbconvert", "n.ipynb"
    options = "--execute", "--inplace", "--allow-errors", "--ExecutePreprocessor.timeout=900"
    box.run(*jupyter, *options, LOOPTAP_CACHE_DIR=binding_cache)
    outputs = [cell.outputs for cell in nbformat.read(box / "n.ipynb", 4).cells]
    errors = [each.ename for cell in outputs for each in cell if each.output_type == "error"]
    assert errors == ["KeyboardInterrupt"]
    assert outputs[4][-1].text == "sound 200 True\n"
    assert outputs[5][-1].text == "stale_gradients In[1]:12\n"

    box.run(*jupyter, "--to", "html")
    page = browser.new_page()
    page.goto((box / "n.html").as_uri())
    report = page.frame_locator("iframe")
    assert "not cleared" in report.locator("#findings").inner_text()
    assert report.locator("#losses svg").first.is_visible()
    page.screenshot(path=box / "notebook.png", full_page=True)
