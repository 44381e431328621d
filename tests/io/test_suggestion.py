"""The columns that `inspect` suggests for exports in the layouts of common shop systems."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.ingest import preview


def order_lines():
    """Sixty orders of one to three lines, with everything that some export shows of them."""
    rng = np.random.default_rng(0)
    order = np.repeat(np.arange(60), rng.integers(1, 4, 60))
    customer, product = rng.integers(1, 25, 60)[order], rng.integers(100, 130, len(order))
    lines = pd.DataFrame({"order": order + 1001, "customer": customer, "product": product})
    first = ~lines["order"].duplicated()
    time = pd.Series(pd.Timestamp("2025-03-13 09:00") + pd.to_timedelta(order * 7, "h"))
    email = "c" + lines["customer"].astype(str) + "@example.com"
    sku = "SKU-" + lines["product"].astype(str)
    return lines.assign(
        row=np.arange(len(order)) + 5001,
        line=lines.groupby("order").cumcount() + 1,
        tens=10 * lines.groupby("order").cumcount() + 10,
        order_name="#" + lines["order"].astype(str),
        order_once=lines["order"].astype(str).where(first),
        email=email,
        email_once=email.where(first),
        zero_for_guests=np.where(order % 3, customer, 0),
        blank_for_guests=lines["customer"].astype(str).where(order % 3 > 0),
        sku=sku,
        few_skus=sku.where(product % 2 > 0),
        title="Mug no. " + lines["product"].astype(str),
        quantity=rng.integers(1, 4, len(order)),
        price=product / 8,
        time=time.astype(str),
        zoned=time.astype(str) + " -0500",
        time_once=time.astype(str).where(first),
        flag=(order % 7 == 0).astype(int),
        word=np.where(order % 2, "yes", "no"),
        group=customer % 3 + 1,
        zero=0,
        blank=None,
    )


LINES = order_lines()
SHOPIFY = (
    "Name=order_name, Email=email, Paid at=time_once, Fulfilled at=time_once, Accepts Marketing=word, Total=price, "
    "Created at=zoned, Lineitem quantity=quantity, Lineitem name=title, Lineitem price=price, Lineitem sku=sku, "
    "Lineitem taxable=word, Cancelled at=blank, Id=order_once"
)
MAGENTO = (
    "item_id=row, order_id=order, parent_item_id=blank, quote_item_id=row, updated_at=time, created_at=time, "
    "product_id=product, weight=price, sku=sku, is_qty_decimal=zero, qty_backordered=blank, qty_canceled=flag, "
    "qty_invoiced=quantity, qty_ordered=quantity, qty_refunded=zero"
)
WOOCOMMERCE = (
    "Order Number=order, Order Date=time, Customer Note=title, Email (Billing)=email, SKU=sku, Item #=line, "
    "Item Name=title, Quantity (- Refund)=quantity, Item Cost=price"
)
# Each layout, and the user, item, value and time to be suggested.
EXPORTS = {
    "shopify": (SHOPIFY, "Email, Lineitem sku, Lineitem quantity, Created at"),
    "shopify with few skus": (
        SHOPIFY.replace("=sku", "=few_skus"),
        "Email, Lineitem name, Lineitem quantity, Created at",
    ),
    "shopify with the order on its first line": (
        SHOPIFY.replace("=email", "=email_once").replace("=zoned", "=time_once"),
        "-, Lineitem sku, Lineitem quantity, -",
    ),
    "shopify by line": (
        "ID=order, Send Email=word, Created At=time, Customer: ID=customer, Line: ID=row, Line: Product ID=product, "
        "Line: Quantity=quantity",
        "Customer: ID, Line: Product ID, Line: Quantity, Created At",
    ),
    "magento items": (MAGENTO, "-, product_id, qty_ordered, created_at"),
    "magento with orders": (
        "customer_is_guest=flag, customer_group_id=group, customer_dob=time, send_email=flag, total_qty_ordered=line, "
        f"customer_id=blank_for_guests, customer_email=email, {MAGENTO}",
        "customer_email, product_id, qty_ordered, created_at",
    ),
    "magento order grid": (
        "ID=order, Purchase Date=time, Grand Total (Base)=price, Customer Email=email, Customer Group=group",
        "Customer Email, -, -, Purchase Date",
    ),
    "woocommerce": (WOOCOMMERCE, "Email (Billing), SKU, Quantity (- Refund), Order Date"),
    "woocommerce without skus": (
        WOOCOMMERCE.replace("=sku", "=blank"),
        "Email (Billing), Item Name, Quantity (- Refund), Order Date",
    ),
    "woocommerce by line": (
        "order_id=order, paid_date=time, order_date=time, customer_id=zero_for_guests, billing_email=email, "
        "item_id=row, item_product_id=product, item_name=title, item_quantity=quantity",
        "billing_email, item_product_id, item_quantity, order_date",
    ),
    "woocommerce lookup table": (
        "order_item_id=row, order_id=order, product_id=product, variation_id=zero, customer_id=customer, "
        "date_created=time, product_qty=quantity",
        "customer_id, product_id, product_qty, date_created",
    ),
    "woocommerce with a column for each line": (
        "order_id=order, order_date=time, customer_id=customer, Product Item 1 id=product, Product Item 1 SKU=sku, "
        "Product Item 1 Quantity=quantity, Product Item 2 id=blank_for_guests",
        "customer_id, -, -, order_date",
    ),
    "marketplace": (
        "order-id=order, order-item-id=row, payments-date=time, purchase-date=time, seller-email=email, "
        "buyer-email=email, sku=sku, quantity-to-ship=zero, quantity-purchased=quantity",
        "buyer-email, sku, quantity-purchased, purchase-date",
    ),
    "lines in tens": ("Document=order, Item=tens, Material=sku, Customer=customer", "Customer, -, -, -"),
    "only a row key": ("order_id=order, item_id=row, user_id=customer", "user_id, -, -, -"),
    "flags and money": ("user=customer, item=product, qty_flag=flag, amount=price", "user, item, -, -"),
    "order number on the first line": (
        "Order=order_once, Customer=email_once, Date=time_once, Product=sku",
        "-, Product, -, -",
    ),
    "guests at first": ("InvoiceNo=order, StockCode=sku, CustomerID=blank", "CustomerID, StockCode, -, -"),
    "guests": ("InvoiceNo=order, StockCode=sku, CustomerID=blank_for_guests", "CustomerID, StockCode, -, -"),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("layout", "expected"), EXPORTS.values(), ids=list(EXPORTS))
def test_an_export_gets_a_right_suggestion_or_none(layout, expected, suffix, tmp_path):
    columns = dict(column.split("=") for column in layout.split(", "))
    export = pd.DataFrame({name: LINES[source] for name, source in columns.items()})
    path = tmp_path / f"orders.{suffix}"
    getattr(export, f"to_{suffix}")(path, index=False)
    suggested = preview(path).suggested
    roles = zip(("user", "item", "value", "time"), expected.split(", "), strict=True)
    order = {"order": suggested["order"]} if "order" in suggested else {}
    assert suggested == {role: name for role, name in roles if name != "-"} | order
    assert all(columns[name].startswith("order") for name in order.values())
    if {"user", "item"} <= suggested.keys():
        found = daskrec.inspect(daskrec.read_log(path, **suggested))
        assert found.rows_used == export[suggested["user"]].count()
        assert found.items <= LINES["product"].nunique()


@pytest.mark.parametrize(
    "log",
    [
        {"user": [0] * 8 + [1] * 2, "item": range(10)},
        {"user": range(10), "item": [1] * 10},
        {"user": [1, 1, 2, 2, 2], "item": [1, 2, 1, 2, 3]},
    ],
)
def test_a_sorted_log_whose_ids_count_up_is_not_mistaken_for_flags_and_line_numbers(log):
    assert preview(pd.DataFrame(log)).suggested == {"user": "user", "item": "item"}


def test_a_wide_table_without_a_header_gets_no_suggestion(tmp_path):
    LINES[["row", "order", "line", "customer", "product", "price"]].to_csv(
        tmp_path / "a.csv", index=False, header=False
    )
    assert preview(tmp_path / "a.csv").suggested == {}
