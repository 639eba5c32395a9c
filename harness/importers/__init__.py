"""Converts an existing table definition to a scenario file.

`detection` selects the importer for a source. Each importer yields `tables.RawTable` objects, `tables.parse_table`
converts the selected one to a TableSpec, `auto_scaling` converts its scaling resources to policies, and
`scenario_writer` formats both together with an inferred workload.
"""
