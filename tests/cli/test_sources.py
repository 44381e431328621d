"""How the command line spells conditions and the weights of events."""

import pytest

from daskrec.cli.options import ColumnOptions, conditions
from daskrec.errors import SettingError


def test_conditions_on_one_column_add_up_and_quotes_keep_a_comma():
    texts = ["status=paid, sent", 'shop!="Smith, Jones"', "shop!=test", "cancelled_at="]
    assert conditions(texts) == {
        "status": ["paid", "sent"],
        "shop": {"not": ["Smith, Jones", "test"]},
        "cancelled_at": [""],
    }


@pytest.mark.parametrize("texts", [["status"], ["price>=3"], ["status=paid", "status!=sent"]])
def test_a_condition_that_is_not_understood_is_refused(texts):
    with pytest.raises(SettingError, match="--where"):
        conditions(texts)


def test_a_later_file_is_read_with_the_saved_events_conditions_and_join(tmp_path):
    (tmp_path / "lines.csv").write_text("order_id,sku,kind\n1,tea,buy\n1,mug,view\n2,ink,buy\n")
    (tmp_path / "orders.csv").write_text("id,customer,status\n1,ann,paid\n2,bob,voided\n")
    lines = [str(tmp_path / "lines.csv")]
    options = {"event": "kind", "purchase": "buy", "event_weights": "view=0.2", "where": ["status!=voided"]}
    first = ColumnOptions("customer", "sku", join=str(tmp_path / "orders.csv"), on="order_id=id", **options).read(lines)
    later = ColumnOptions().read(lines, first.settings)
    assert later.frame.compute().to_numpy().tolist() == [["ann", "tea", "buy"], ["ann", "mug", "view"]]
    assert later.settings["event_weights"] == {"view": 0.2}
