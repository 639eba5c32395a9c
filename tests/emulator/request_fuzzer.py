"""Generates seeded random requests over a few keys, so that they often access the same items."""

from random import Random

from tests.emulator.support import TABLE, make_index, make_table, make_values, to_wire

DEFINITION = make_table(
    "pk/sk",
    make_index("ByState", "st/n"),
    make_index("ByOwner", "own", "KEYS_ONLY"),
    make_index("ByBytes", "st/b", ["note"]),
    local=[make_index("ByNumber", "pk/m", ["note"])],
)
PARTITION_KEYS = ["a", "b", "é"]
SORT_KEYS = ["1", "10", "2", "2a", "z", "ÿ", "\uffee", "😀"]
STATES = ["NEW", "PAID"]
NUMBERS = ["-10", "-2.5", "0", "0.001", "2", "10", "1000", "12345678901234567890"]
BYTES = ["AA==", "AAE=", "fw==", "gA==", "/w==", "//8="]

UPDATES = [
    "st = :state",
    "n = :number",
    "m = :number",
    "note = :text",
    "own = if_not_exists(own, :text)",
    "total_count = if_not_exists(total_count, :small) + :small",
    "rest = :small - :other",
    "history = list_append(if_not_exists(history, :list), :list)",
]
CONDITIONS = [
    "attribute_exists(st)",
    "attribute_not_exists(own)",
    "st = :state",
    "st <> :state",
    "n < :number",
    "n >= :number",
    "m BETWEEN :low AND :high",
    "note IN (:text, :state)",
    "begins_with(note, :text)",
    "contains(tags, :text)",
    "contains(note, :text)",
    # moto fails on the size of a missing attribute.
    "attribute_exists(note) AND size(note) > :small",
    "attribute_type(doc, :kind)",
    "doc.inner_list[1] = :small",
    "doc.leaf = :text",
]


class RequestFuzzer:
    def __init__(self, seed):
        self.random = Random(seed)
        self.choose = self.random.choice

    def sample_bool(self, probability=0.5):
        return self.random.random() < probability

    def make_key(self):
        return to_wire(pk=self.choose(PARTITION_KEYS), sk=self.choose(SORT_KEYS))

    def make_keys(self, max_count):
        keys = [self.make_key() for _ in range(self.random.randint(1, max_count))]
        return list({str(key): key for key in keys}.values())

    def make_text(self):
        return self.choose(["x", "xy", "yx", "xyz"])

    def make_item(self, key=None):
        document = {"leaf": {"S": self.make_text()}, "inner_list": {"L": [{"NULL": True}, {"N": self.choose("123")}]}}
        optional = to_wire(
            st=self.choose(STATES),
            own=self.make_text(),
            note=self.make_text(),
            n={"N": self.choose(NUMBERS)},
            m={"N": self.choose(NUMBERS)},
            b={"B": self.choose(BYTES)},
            tags={"SS": self.random.sample(["x", "xy", "q"], 2)},
            doc={"M": document},
            done={"BOOL": self.sample_bool()},
        )
        return (key or self.make_key()) | {name: value for name, value in optional.items() if self.sample_bool(0.7)}

    def make_condition(self, depth=2):
        if depth == 0 or self.sample_bool():
            return self.choose(CONDITIONS)
        first, second = self.make_condition(depth - 1), self.make_condition(depth - 1)
        return self.choose([f"{first} AND {second}", f"{first} OR {second}", f"NOT ({first} or {second})"])

    def make_update_expression(self):
        clauses = ["SET " + ", ".join(self.random.sample(UPDATES, self.random.randint(1, 3)))]
        if self.sample_bool(0.3):
            clauses.append("REMOVE " + self.choose(["b", "done", "doc"]))
        if self.sample_bool(0.4):
            clauses.append(self.choose(["ADD tags :set", "ADD hits :small", "DELETE tags :set"]))
        return " ".join(clauses)

    def bind_placeholders(self, request):
        """Return `request` with a value for each placeholder that its expressions use."""
        all_values = make_values(
            state=self.choose(STATES),
            partition=self.choose(PARTITION_KEYS),
            sort=self.choose(SORT_KEYS),
            number={"N": self.choose(NUMBERS)},
            bytes={"B": self.choose(BYTES)},
            text=self.make_text(),
            small=self.random.randint(1, 3),
            other=self.random.randint(1, 9),
            low=-3,
            high=10,
            kind=self.choose("MS"),
            list={"L": [{"S": self.make_text()}]},
            set={"SS": [self.choose(["x", "q", "new"])]},
        )["ExpressionAttributeValues"]
        text = " ".join(value for member, value in request.items() if member.endswith("Expression"))
        used_values = {name: value for name, value in all_values.items() if name in text}
        return {"TableName": TABLE, **request, **({"ExpressionAttributeValues": used_values} if used_values else {})}

    def make_write_action(self, action_type, key, **members):
        request = {"Item": self.make_item(key)} if action_type == "Put" else {"Key": key}
        if action_type == "Update":
            request["UpdateExpression"] = self.make_update_expression()
        if action_type == "ConditionCheck" or self.sample_bool(0.3):
            request["ConditionExpression"] = self.make_condition()
        return self.bind_placeholders(request | members)

    def make_write_request(self, include_transactions=True):
        action_type = self.choose(
            ["Put", "Put", "Update", "Update", "Delete", "Batch", *["Transaction"] * include_transactions]
        )
        if action_type == "Batch":
            entries = [
                {"PutRequest": {"Item": self.make_item(key)}}
                if self.sample_bool(0.8)
                else {"DeleteRequest": {"Key": key}}
                for key in self.make_keys(4)
            ]
            return "BatchWriteItem", {"RequestItems": {TABLE: entries}}
        if action_type == "Transaction":
            actions = [(self.choose(["Put", "Update", "Delete", "ConditionCheck"]), key) for key in self.make_keys(3)]
            transact_items = [{name: self.make_write_action(name, key)} for name, key in actions]
            return "TransactWriteItems", {"TransactItems": transact_items}
        return_values = self.choose(["NONE", "ALL_OLD", *["ALL_NEW"] * (action_type == "Update")])
        return f"{action_type}Item", self.make_write_action(action_type, self.make_key(), ReturnValues=return_values)

    def make_read_request(self, include_transactions=True):
        operation = self.choose(
            ["GetItem", "Query", "Query", "Query", "Scan", "Batch", *["Transaction"] * include_transactions]
        )
        projection = {"ProjectionExpression": "sk, note, doc.leaf"} if self.sample_bool(0.3) else {}
        if operation == "GetItem":
            return operation, self.bind_placeholders({"Key": self.make_key(), **projection})
        if operation == "Batch":
            return "BatchGetItem", {"RequestItems": {TABLE: {"Keys": self.make_keys(5), **projection}}}
        if operation == "Transaction":
            return "TransactGetItems", {
                "TransactItems": [{"Get": self.bind_placeholders({"Key": key})} for key in self.make_keys(3)]
            }
        if operation == "Scan":
            source = self.choose([{}, {"IndexName": "ByState"}])
            return operation, self.bind_placeholders(
                {"FilterExpression": self.make_condition(), **source, **projection}
            )
        comparison = self.choose(["=", "<", "<=", ">", ">="])
        index_name, condition = self.choose(
            [
                (None, "pk = :partition"),
                (None, f"pk = :partition AND sk {comparison} :sort"),
                (None, "begins_with(sk, :sort) AND pk = :partition"),
                ("ByState", f"st = :state AND n {comparison} :number"),
                ("ByState", "st = :state AND n BETWEEN :low AND :high"),
                ("ByOwner", "own = :text"),
                ("ByBytes", f"st = :state AND b {comparison} :bytes"),
                ("ByNumber", f"pk = :partition AND m {comparison} :number"),
            ]
        )
        request = {"KeyConditionExpression": condition, "ScanIndexForward": self.sample_bool()}
        if index_name:
            return operation, self.bind_placeholders(request | {"IndexName": index_name})
        if self.sample_bool():
            request["FilterExpression"] = self.make_condition()
        return operation, self.bind_placeholders(request | projection)
