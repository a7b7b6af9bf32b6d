package masq

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A config is what the files come to.
type config struct {
	spared []netip.Prefix
	resync time.Duration
}

// files lists those that hold the configuration now.
func (o *Options) files() []string {
	paths := []string{o.Path}
	if entries, err := os.ReadDir(o.Path); err == nil {
		paths = nil
		for _, e := range entries {
			if strings.HasPrefix(e.Name(), "ip-masq") {
				paths = append(paths, filepath.Join(o.Path, e.Name()))
			}
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() && path != o.Path
	})
}

// load reads the files, and takes all of them or none.
func (o *Options) load(paths []string) (config, error) {
	files, err := input.Read(paths, os.Stdin)
	if err != nil {
		return config{}, err
	}
	var parsed []ipmasq.Config
	var problems cluster.Problems
	for _, f := range files {
		c, found := ipmasq.Parse(f.Name, f.Data)
		parsed, problems = append(parsed, c), append(append(problems, found...), c.Rejections(o.IPv6)...)
	}
	if err := problems.Err(); err != nil {
		return config{}, err
	}
	c := ipmasq.Merge(parsed...)
	if len(files) == 0 {
		o.Log.Info("there is no configuration, so the defaults hold", "path", o.Path)
	} else if files[0].Name == o.Path {
		c = parsed[0]
	}
	for _, r := range c.Ignored {
		o.Log.Warn(r.Message, "position", r.Pos)
	}
	c = c.OverDefaults(o.AllReserved)
	spared := c.NonMasqueradeCIDRs.Values()
	if !c.MasqLinkLocal.V {
		spared = append(spared, netip.MustParsePrefix("169.254.0.0/16"))
	}
	if !c.MasqLinkLocalIPv6.V {
		spared = append(spared, netip.MustParsePrefix("fe80::/10"))
	}
	return config{prefixes.Subtract(spared, c.MasqueradeCIDRs.Values()), max(cmp.Or(o.Resync, c.ResyncInterval.V), time.Second)}, nil
}
