// Package namespace seals a process off from the machine's network, and makes
// network namespaces inside that seal. It needs Linux, but not root.
//
// A parent calls [Isolate] and [Start], the child calls [Prepare], and from
// then on the child may call [New] as often as it likes. When the child ends,
// the kernel removes every process, mount and link that it made.
package namespace
