resource "aws_dynamodb_table" "orders" {
  name           = "${var.stage}-orders"
  hash_key       = "id"
  read_capacity  = var.reads
  write_capacity = local.writes
  tags           = { account = data.aws_caller_identity.current.account_id }

  dynamic "attribute" {
    for_each = [for name, type in local.types : { name = name, type = type } if name != ""]
    content {
      name = attribute.value.name
      type = attribute.value["type"]
    }
  }

  dynamic "global_secondary_index" {
    for_each = var.indexes
    iterator = index
    content {
      name               = index.key
      hash_key           = index.value.hash_key
      range_key          = lookup(index.value, "range_key", null)
      projection_type    = try(index.value.projection, "ALL")
      non_key_attributes = try(index.value.projected, ["total", "note"])
      read_capacity      = var.reads # as the table's
      write_capacity     = local.writes
    }
  }
}
