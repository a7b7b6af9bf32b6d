// Package sandbox runs tests and benchmarks in namespaces of their own, without
// root and with no link to the machine's network. A package's TestMain calls
// [Main] or [Isolated]; its tests then build hosts with [NewHost].
package sandbox
