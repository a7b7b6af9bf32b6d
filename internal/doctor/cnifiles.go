//go:build linux

package doctor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/node"
)

// isNomads reports whether every file of the directory counts. One that is nobody's default goes by the signs.
func (e *exam) isNomads(dir *confDir) bool {
	if e.spec != nil || dir.nomad || filepath.Clean(dir.path) == node.KubernetesConfDir {
		return dir.nomad
	}
	stored := e.managed()
	return e.link(nomadBridge) != nil || stored != nil && stored.Network.Addresses == cluster.NodeLocal
}

// candidates are the files that the runtime reads, in its order.
func candidates(dir *confDir) (files []*confFile) {
	for i := range dir.files {
		if f := &dir.files[i]; f.isRead() && !f.isDelegate() {
			files = append(files, f)
		}
	}
	return files
}

// inForce lists the files from which pods get their networks.
func (e *exam) inForce(dir *confDir) (files []*confFile) {
	for _, f := range candidates(dir) {
		sameName := func(other *confFile) bool { return other.network == f.network }
		if nomad := e.isNomads(dir); nomad && !slices.ContainsFunc(files, sameName) || !nomad && !slices.ContainsFunc(files, isNotMultus) {
			files = append(files, f)
		}
	}
	for i := range dir.files {
		if f := &dir.files[i]; f.isRead() && f.isDelegate() && len(files) > 0 && files[0].isMultus() {
			return []*confFile{files[0], f}
		}
	}
	return files
}

func isNotMultus(f *confFile) bool { return !f.isMultus() }

func (e *exam) cniFiles() {
	for i := range e.confDirs {
		dir := &e.confDirs[i]
		for _, f := range candidates(dir) {
			if f.malformed != nil && (e.isNomads(dir) || slices.Contains(e.inForce(dir), f)) {
				e.report(check.CNIFileInvalid, check.Error, inFile(f.path), "%s is not a CNI configuration: %v", f.path, f.malformed)
			}
		}
		e.hidden(dir)
		e.renamed(dir)
	}
	leadsHere := func(f *confFile) bool { return netconf.PointsAt(f.data, e.ours.Dirs.State) }
	renamed := slices.ContainsFunc(e.findings, func(f check.Finding) bool { return f.ID == check.CNIFileRenamed })
	var dirs []string
	for _, dir := range e.confDirs {
		dirs = append(dirs, dir.path)
	}
	switch {
	case renamed || e.failedToRead(cniFiles):
	case len(e.networks()) == 0 && e.nets[0].imagined && !e.failedToRead(ourState):
		e.report(check.NotInspected, check.Note, inFile(dirs[0]), "found no pod, no plan in %s, and no network in %s", e.ours.Dirs.State, strings.Join(dirs, " or ")).
			Remedy = "if the node has a network, name its directories with --cni-conf-dir and --state-dir"
	case e.managed() != nil && !slices.ContainsFunc(e.networks(), leadsHere):
		e.report(check.CNIFileMissing, check.Error, inFile(filepath.Join(dirs[0], netconf.FileName)), "no file in %s leads to the plan in %s", strings.Join(dirs, " or "), e.ours.Dirs.State)
	}
}

func (e *exam) hidden(dir *confDir) {
	winners, nomad := e.inForce(dir), e.isNomads(dir)
	for i := range dir.files {
		f := &dir.files[i]
		if !f.isRead() || f.malformed != nil || slices.Contains(winners, f) || len(winners) == 0 {
			continue
		}
		winner, rule := winners[len(winners)-1], "the runtime takes the first file by name"
		switch first := slices.IndexFunc(winners, func(w *confFile) bool { return w.network == f.network }); {
		case nomad && !f.isDelegate():
			if first < 0 || winners[first].malformed != nil {
				continue
			}
			winner = winners[first]
			rule = fmt.Sprintf("Nomad takes the first file of the network %q", f.network)
		case winner.isManaged() && e.managed() != nil && !f.isMultus(), f.isIncidental(), winner.malformed != nil:
			continue
		case len(winners) > 1:
			rule = "Multus takes the first file after its own"
		}
		e.report(check.CNIFileHidden, errorIf(f.isManaged() && !winner.isManaged() && e.managed() != nil), inFile(winner.path),
			"%s (%s) wins over %s (%s), as %s", winner.path, winner.plugins[0].Type, f.path, f.plugins[0].Type, rule)
	}
}

// renamed spares a backup, and the file of a network that another has replaced.
func (e *exam) renamed(dir *confDir) {
	for i := range dir.files {
		f := &dir.files[i]
		if f.isRead() || f.malformed != nil || f.isIncidental() {
			continue
		}
		active := e.networks()
		switch {
		case f.isManaged():
			if e.managed() == nil || slices.ContainsFunc(active, (*confFile).isManaged) {
				continue
			}
		case f.isMultus():
			if slices.ContainsFunc(active, (*confFile).isMultus) {
				continue
			}
		case slices.ContainsFunc(candidates(dir), func(other *confFile) bool { return !other.isIncidental() }), e.isNomads(dir):
			continue
		}
		by := ""
		if filepath.Ext(f.path) == ".cilium_bak" {
			by = "; Cilium renamed it, as cni-exclusive is on"
		}
		e.report(check.CNIFileRenamed, check.Error, inFile(f.path), "%s has the network %q (%s), and no runtime reads a file of that name%s", f.path, f.network, f.plugins[0].Type, by)
	}
}

func (e *exam) plugins() {
	missing := func(pos cluster.Pos, who string, names []string) {
		for _, name := range names {
			if fault := e.unusable[name]; fault != "" {
				f := e.report(check.PluginMissing, check.Error, pos, "%s needs the plugin %s, and %s", who, name, fault)
				if name == netconf.PluginName {
					f.Remedy = "run `plumbline node install`, or name the runtime's directories with --cni-bin-dir"
				}
			}
		}
	}
	for i := range e.confDirs {
		for _, f := range e.inForce(&e.confDirs[i]) {
			if f.malformed == nil {
				missing(inFile(f.path), f.path, f.programs())
			}
		}
	}
	if bridge := e.link(nomadBridge); bridge != nil {
		missing(atLink(bridge), "Nomad's bridge mode", host.StandIns())
	}
}
