// Package multus renders Multus's configuration, and reads the networks that pods ask it for.
package multus
