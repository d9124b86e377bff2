import pytest

from rs_engine.prediction.predictor import Predictor
from rs_engine.training.validation import Validation


@pytest.mark.usefixtures("undrawn_reports")
def test_a_report_predicts_each_area_once_and_scores_as_if_it_kept_nothing(fit, tmp_path, monkeypatch):
    asked, probabilities, report = [], Predictor.probabilities, Validation.report

    def counted(self, read, extent, area):
        asked.append(extent)
        return probabilities(self, read, extent, area)

    def report_alone(*arguments, **shown):
        asked.clear()
        return report(*arguments, **shown)

    monkeypatch.setattr(Predictor, "probabilities", counted)
    monkeypatch.setattr(Validation, "report", report_alone)
    kept = fit(tmp_path / "kept", outlines=True)
    assert len(asked) == len(set(asked))
    assert kept["validation"]["footprints"]["predicted"]

    monkeypatch.setattr("rs_engine.training.validation._KEPT_BYTES", 0)
    assert fit(tmp_path / "again", outlines=True) == kept
    assert len(asked) > len(set(asked))
