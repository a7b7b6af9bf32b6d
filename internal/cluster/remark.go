package cluster

// A Remark is a fault that only a foreign file's reader can see, such as a key
// that the file's own tool drops. The checker reports it as a warning, unless it is certain.
type Remark struct {
	Kind    RemarkKind
	Pos     Pos
	Message string
	// Certain is set if nothing that the files leave out could prevent the failure.
	Certain bool
}

// A RemarkKind is the id of the finding that reports a [Remark], so it never changes.
type RemarkKind string

// The kinds of remark.
const (
	KeyIgnored          RemarkKind = "key-ignored"
	ConfigUnread        RemarkKind = "config-unread"
	ConfigUndeliverable RemarkKind = "config-undeliverable"
	ClusterUnchecked    RemarkKind = "cluster-unchecked"
	NodeWontJoin        RemarkKind = "node-wont-join"
	LiveDiffers         RemarkKind = "live-differs"
	RouteDead           RemarkKind = "route-dead"
	PolicyInvalid       RemarkKind = "policy-invalid"
)
