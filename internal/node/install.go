package node

// An InstallRequest says what [Install] is to write.
type InstallRequest struct {
	Dirs Dirs
	// AsReference adds bridge, firewall, host-local, loopback and portmap.
	AsReference bool
	// HandBack has those leave new pods to the reference plugins, and serve only their own.
	HandBack bool
}
