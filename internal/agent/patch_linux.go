package agent

// patch applies changes to the other nodes alone, and reports whether it could. If not, a full pass follows.
// It is called only while the node is in step with l.good, l.identity and the members before the changes.
func (l *loop) patch([]Change) (done bool, err error) { return false, nil }
