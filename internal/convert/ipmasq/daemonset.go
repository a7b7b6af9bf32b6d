package ipmasq

import (
	"path"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/object"
)

const (
	configDir  = "/etc/config"
	configFile = "ip-masq-agent"
	// v2Prefix starts the name of each file that Azure's agent reads.
	v2Prefix = "ip-masq"
)

// A daemon is the agent as its DaemonSet runs it.
type daemon struct {
	pos               cluster.Pos
	v2                bool
	ipv6, allReserved cluster.Value[bool]
	// mounts are the ConfigMaps in its configuration directory.
	mounts []field.Field
	// elsewhere is set if that directory is not made of ConfigMaps.
	elsewhere bool
}

func container(set field.Field) (field.Field, bool) {
	return object.Container(set, func(c field.Field) bool { return strings.Contains(c.Key("image").Text(), "ip-masq-agent") })
}

func readDaemon(set field.Field) *daemon {
	c, _ := container(set)
	d := &daemon{
		pos: c.Pos, v2: strings.Contains(c.Key("image").Text(), "ip-masq-agent-v2"),
		ipv6: object.Switch(c, "enable-ipv6"), allReserved: object.Switch(c, "nomasq-all-reserved-ranges"),
	}
	for _, mount := range c.Key("volumeMounts").Items() {
		at := path.Clean(mount.Key("mountPath").Text())
		for _, volume := range set.Get("spec.template.spec.volumes").Items() {
			if volume.Key("name").Text() != mount.Key("name").Text() || at != configDir && path.Dir(at) != configDir {
				continue
			}
			before := len(d.mounts)
			for _, source := range append(volume.Get("projected.sources").Items(), volume) {
				if configMap := source.Key("configMap"); configMap.Given() && at == configDir {
					d.mounts = append(d.mounts, configMap)
				}
			}
			d.elsewhere = d.elsewhere || len(d.mounts) == before
		}
	}
	return d
}

// reads reports whether the file is one that the agent opens. One that is in no ConfigMap is taken to be.
func (d *daemon) reads(f file) bool {
	opens := func(name string) bool { return name == configFile || d.v2 && strings.HasPrefix(name, v2Prefix) }
	return f.configMap == "" || d.elsewhere || slices.ContainsFunc(d.mounts, func(mount field.Field) bool {
		items := mount.Key("items").Items()
		return mount.Key("name").Text() == f.configMap && (len(items) == 0 && opens(f.key) ||
			slices.ContainsFunc(items, func(item field.Field) bool { return item.Key("key").Text() == f.key && opens(item.Key("path").Text()) }))
	})
}

// missing lists the ConfigMaps that it mounts and that are not among the files.
func (d *daemon) missing(files []file) []field.Field {
	return slices.DeleteFunc(slices.Clone(d.mounts), func(mount field.Field) bool {
		return slices.ContainsFunc(files, func(f file) bool { return f.configMap == "" || f.configMap == mount.Key("name").Text() })
	})
}
