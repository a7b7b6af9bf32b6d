package eks

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

const (
	cloudConfigMark = "#cloud-config"
	headBytes       = 64 << 10
)

var (
	bootstrapLine = regexp.MustCompile(`(?m)^[^#\n]*(bootstrap\.sh|plumbline eks bootstrap)\b`)
	// otherFormat matches what YAML, JSON and HCL have and a script without a first line seldom does.
	otherFormat  = regexp.MustCompile(`(?m)\A\s*(\{\s*"|\[\s*\{)|^(- )?["']?[\w.-]+["']?:(\s|$)|^\s*[\w-]+ +=\s`)
	windowsStart = regexp.MustCompile(`(?i)^\s*<(powershell|script)>`)
)

// head is where a file's kind shows. It keeps a large file of another format from being searched.
func head(text string) string { return text[:min(len(text), headBytes)] }

func isScript(text string) bool {
	text = strings.TrimLeft(head(text), " \t\r\n")
	return strings.HasPrefix(text, "#!") || strings.HasPrefix(text, "#cloud-boothook") ||
		!otherFormat.MatchString(text) && bootstrapLine.MatchString(text)
}

// isUserData tells all the forms but a bare NodeConfig, which is a document like any other.
func isUserData(data []byte) bool {
	text := plainLines(string(data[:min(len(data), headBytes)]))
	return mimeStart.MatchString(text) || bottlerocketStart.MatchString(text) || windowsStart.MatchString(text) ||
		strings.HasPrefix(text, cloudConfigMark) || isScript(text)
}

// A userData is what one node is given, taken apart.
type userData struct {
	pos      cluster.Pos
	configs  configs
	machine  shell.Machine
	settings *boot // Bottlerocket's
	remarks  []cluster.Remark
	unpacked int
	problems *cluster.Problems
}

func newUserData(pos cluster.Pos, problems *cluster.Problems) *userData {
	wanted := func(program string) bool { return startsNodes(program) || path.Base(program) == "sed" }
	return &userData{pos: pos, machine: shell.Machine{Wanted: wanted}, problems: problems}
}

func (u *userData) ignored(pos cluster.Pos, message string) {
	u.remarks = append(u.remarks, cluster.Remark{Kind: cluster.KeyIgnored, Pos: pos, Message: message})
}

// plainLines ends lines in LF, as cloud-init does, unless the text holds raw gzip data.
func plainLines(text string) string {
	if strings.Contains(text, "\x1f\x8b") {
		return text
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
}

func (u *userData) read(t shell.Text) {
	t.Body = plainLines(t.Body)
	switch start := head(t.Body); {
	case len(t.Body) > maxUnpacked:
		*u.problems = append(*u.problems, document.TooLarge(t.Start.File, maxUnpacked)...)
	case mimeStart.MatchString(start):
		u.multipart(t, 0)
	case windowsStart.MatchString(start):
		u.problems.Addf(t.Start, "give the pool's clusterDNS and maxPods in a spec", "this is the user data of a Windows node, which is not read")
	case bottlerocketStart.MatchString(start):
		u.settings = readBottlerocket(t, u.problems)
	case strings.HasPrefix(start, cloudConfigMark):
		u.cloudConfig(t)
	case isScript(start):
		u.script(t)
	case strings.Contains(start, configGroup+"/"):
		u.configs = u.parseConfigs(t)
	}
}

func (u *userData) script(t shell.Text) {
	t.Body = plainLines(t.Body)
	if first, _, _ := strings.Cut(strings.TrimLeft(t.Body, " \t\n"), "\n"); !shell.OtherLanguage(first) {
		u.machine.Run(t)
	}
}

// cloudConfig follows the commands in the order in which cloud-init runs them.
func (u *userData) cloudConfig(t shell.Text) {
	for _, root := range u.parse(t) {
		doc := field.Root(root, u.problems)
		var atBoot []shell.Text
		for _, file := range doc.Get("write_files").Items() {
			content := file.Get("content")
			if !content.Given() {
				continue
			}
			if text, ok := u.unpack(shell.Text{Body: content.Node.Text, Start: content.Pos, Packed: true}); ok {
				name := word(file.Get("path")).Text
				if u.machine.Write(name, text); strings.HasPrefix(name, "/var/lib/cloud/scripts/") {
					atBoot = append(atBoot, text)
				}
			}
		}
		u.commands(doc.Get("bootcmd"), t.Packed)
		for _, text := range atBoot {
			u.script(text)
		}
		u.commands(doc.Get("runcmd"), t.Packed)
	}
}

// commands joins a list into one script, in which each command keeps its line as far as it can.
func (u *userData) commands(list field.Field, packed bool) {
	var script strings.Builder
	line := list.Pos.Line
	for _, item := range list.Items() {
		var command strings.Builder
		command.WriteString(strings.TrimSuffix(item.Node.Text, "\n"))
		for _, arg := range item.Node.Items {
			command.WriteString("'" + strings.ReplaceAll(arg.Text, "'", `'\''`) + "' ")
		}
		at := item.Pos.Line
		if strings.HasSuffix(item.Node.Text, "\n") { // a block, which starts on the next line
			at++
		}
		script.WriteString(strings.Repeat("\n", max(0, at-line)) + command.String() + "\n")
		line = max(line, at) + strings.Count(command.String(), "\n") + 1
	}
	u.script(shell.Text{Body: script.String(), Start: list.Pos, Packed: packed})
}

// parse reads YAML or JSON that stands inside the file.
func (u *userData) parse(t shell.Text) []*document.Node {
	roots, problems := document.Parse(t.Start.File, []byte(t.Body))
	for _, p := range problems {
		p.Pos = t.At(p.Pos.Line, p.Pos.Column)
		*u.problems = append(*u.problems, p)
	}
	for _, root := range roots {
		place(root, t)
	}
	return roots
}

func place(n *document.Node, t shell.Text) {
	n.Pos = t.At(n.Pos.Line, n.Pos.Column)
	for _, item := range n.Items {
		place(item, t)
	}
	for i, f := range n.Fields {
		n.Fields[i].Pos = t.At(f.Pos.Line, f.Pos.Column)
		place(f.Value, t)
	}
}

// parseConfigs returns the NodeConfig of a part or a file, of which nodeadm decodes only the first document.
func (u *userData) parseConfigs(t shell.Text) configs {
	roots := u.parse(t)
	if len(roots) == 0 {
		return nil
	}
	if !isNodeConfig(roots[0]) {
		u.problems.Addf(roots[0].Pos, "start it with apiVersion: "+configGroup+"/v1alpha1 and kind: "+configKind, "this is meant for nodeadm, and is no NodeConfig")
		return nil
	}
	if len(roots) > 1 {
		u.ignored(roots[1].Pos, "nodeadm reads only the first document; give each NodeConfig a MIME part of its own")
	}
	return configs{field.Root(roots[0], u.problems)}
}

// writtenConfigs returns the files that scripts leave where nodeadm looks, or may point it to.
func (u *userData) writtenConfigs() (found configs, texts []string) {
	called := slices.ContainsFunc(u.machine.Calls, func(c shell.Call) bool { return path.Base(c.Program.Text) == "nodeadm" })
	latest := map[string]shell.Text{}
	for _, f := range u.machine.Files {
		if called || path.Dir(f.Path) == "/etc/eks/nodeadm.d" {
			latest[f.Path] = f.Text
		}
	}
	for _, name := range slices.Sorted(maps.Keys(latest)) {
		if t := latest[name]; strings.Contains(t.Body, configGroup+"/") && !isScript(t.Body) {
			found, texts = append(found, u.parseConfigs(t)...), append(texts, t.Body)
		}
	}
	return found, texts
}

// boot returns what the node is told, or nil if nothing in the user data starts one.
func (u *userData) boot() *boot {
	*u.problems = append(*u.problems, u.machine.Problems...)
	b := u.settings
	if b == nil {
		b = readBootstrap(&u.machine, u.problems)
	}
	if written, texts := u.writtenConfigs(); len(u.configs)+len(written) > 0 {
		call, config := b, readConfigs(u.configs, written, u.problems)
		config.checkGaps(&u.machine, strings.Join(texts, ""))
		switch {
		case call == nil:
			b = config
		case config.lacks == nil:
			b = config
			b.assume("The user data has a NodeConfig, so the image is taken to run nodeadm and not the call at %s.", call.pos)
		case call.ours:
			b.remark(cluster.NodeWontJoin, config.pos, "nodeadm refuses this incomplete NodeConfig before any script runs; remove it, as plumbline eks bootstrap writes its own")
		}
	}
	if b == nil && len(u.remarks) > 0 {
		b = &boot{pos: u.pos}
	}
	if b != nil {
		b.Remarks = append(b.Remarks, u.remarks...)
	}
	return b
}
