package bootstrap

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
)

const (
	configPath = "/etc/eks/nodeadm.d/plumbline.yaml"
	unitDir    = "/etc/systemd/system"
)

func (w *whole) forNodeadm(ctx context.Context, nodeadm, root string, timeout time.Duration) error {
	config, err := w.translate()
	if err != nil {
		return err
	}
	// nodeadm takes the node's family from the range.
	if err := w.complete(ctx, timeout, func(cluster.Family) bool { return true }); err != nil {
		return err
	}
	server, err := kubeapi.ParseServer(w.endpoint)
	if err != nil {
		return err
	}
	config.Name, config.Endpoint, config.CA = w.name, server.String(), strings.Join(strings.Fields(w.ca), "")
	config.CIDR, config.ClusterDNS = w.IPFamily.Value.Range(w.ServiceCIDRs.Value), w.ClusterDNS.Value
	if w.outpost {
		config.Outpost, config.ID = true, w.id
	}
	if w.found.FromMetadata {
		config.KubeletFlags = append(config.KubeletFlags, "--node-ip="+discover.Join(w.NodeIP.Value))
	}
	document, err := config.YAML()
	if err != nil {
		return fmt.Errorf("encode the NodeConfig: %w", err)
	}
	path := filepath.Join(root, configPath)
	w.Files = append(w.Files, File{path, string(document)})
	w.Command = []string{nodeadm, "init", "--config-source", "file://" + path}
	w.forLaterBoots(root)
	if holdsNodeConfig(discover.UserData(ctx)) {
		w.warn("the user data holds a NodeConfig, which is not used, and which nodeadm rejects at boot unless it is whole: take it out, and give its settings as flags")
	}
	return nil
}

func (w *whole) warn(format string, args ...any) {
	w.Warnings = append(w.Warnings, fmt.Sprintf(format, args...))
}

// translate carries over the flags that have nothing to do with discovery.
func (w *whole) translate() (config eks.NodeConfig, err error) {
	// nodeadm joins them by spaces again, so quotes keep their meaning.
	config.KubeletFlags = strings.Fields(w.text(eks.KubeletExtraArgs))
	if text := w.text(eks.UseMaxPods); text != "" && text != "true" {
		config.MaxPods = discover.KubeletMaxPods
	}
	if text, source := w.value(eks.LocalDisks); text != "" {
		config.LocalStorage = map[string]string{"mount": "Mount", "raid0": "RAID0", "raid10": "RAID10"}[text]
		if config.LocalStorage == "" {
			return config, fmt.Errorf("%s: %q is not mount, raid0 or raid10", source, text)
		}
	}
	if text, source := w.value(eks.ContainerRuntime); text != "" && text != "containerd" {
		return config, fmt.Errorf("%s is %q, and this image has only containerd\n\tleave it out", source, text)
	}
	if path, source := w.value(eks.ContainerdConfigFile); path != "" {
		text, err := os.ReadFile(path)
		if err != nil {
			return config, fmt.Errorf("%s: %w", source, err)
		}
		// The script filled this in. Without the line, nodeadm's own image stays.
		config.Containerd = sandboxImageLine.ReplaceAllString(string(text), "")
	}
	for _, f := range []eks.Flag{eks.DockerConfigJSON, eks.EnableDockerBridge, eks.PauseContainerAccount, eks.PauseContainerVersion, eks.MountBPFFS} {
		if text, source := w.value(f); text != "" {
			w.warn("%s has no effect, as nodeadm has nothing like it", source)
		}
	}
	for _, i := range w.arguments.Others[1:] {
		if flag, _, _ := strings.Cut(w.words[i], "="); strings.HasPrefix(flag, "-") {
			w.warn("%s has no effect, as it is not a flag of bootstrap.sh", flag)
		}
	}
	return config, nil
}

var sandboxImageLine = regexp.MustCompile(`(?m)^.*SANDBOX_IMAGE.*\n?`)

// forLaterBoots points nodeadm's units at our NodeConfig. They start the kubelet at each
// boot, but only from one in user data, and user data's scripts run only at the first.
func (w *whole) forLaterBoots(root string) {
	for _, u := range []struct{ unit, skip string }{{"nodeadm-config.service", "run"}, {"nodeadm-run.service", "config"}} {
		unit := filepath.Join(root, unitDir, u.unit)
		if _, err := os.Stat(unit); err == nil {
			w.BootFiles = append(w.BootFiles, File{
				unit + ".d/50-plumbline.conf",
				fmt.Sprintf("[Service]\nExecStart=\nExecStart=/usr/bin/nodeadm init --skip %s --config-source file://%s\n", u.skip, configPath),
			})
		}
	}
}

var nodeConfigSign = regexp.MustCompile(`(?im)^content-type:\s*"?application/node\.eks\.aws`)

// holdsNodeConfig goes by nodeadm's two forms: a part of its own type, or the whole. A script's text does not count.
func holdsNodeConfig(userData []byte) bool {
	return nodeConfigSign.Match(userData) || !bytes.Contains(userData, []byte("#!")) && bytes.Contains(userData, []byte("node.eks.aws/"))
}
