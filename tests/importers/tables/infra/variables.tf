variable "stage" {
  default = "dev"
}

variable "reads" {
  type    = number
  default = 1
}

variable "indexes" {
  type = map(object({
    hash_key   = string
    range_key  = optional(string)
    projection = optional(string, "INCLUDE")
  }))
  default = {
    ByStatus = { hash_key = "status", range_key = "placed_at" }
  }
}

locals {
  writes = var.stage == "prod" ? 900 : 2 * 100
  types  = merge({ id = "S" }, { "status" = "S", placed_at = "N" })
}
