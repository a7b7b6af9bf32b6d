package spec

import (
	_ "embed" // for the schema
)

// Schema is the spec's JSON Schema, for editors. A test generates it from the types and docs/spec.md.
//
//go:embed schema.json
var Schema []byte
