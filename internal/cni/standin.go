//go:build linux

package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
)

// A standIn is one call to a reference plugin, which we answer.
type standIn struct {
	*skel.CmdArgs
	envelope
	dirs host.Dirs
}

// A role is what we do as one of the reference plugins. A nil verb has nothing to do.
type role struct {
	// add serves CHECK too, as a repair.
	add             func(s *standIn, repair bool) (*types100.Result, error)
	del, gc, status func(s *standIn) error
}

func roleOf(name string) role {
	return map[string]role{
		"bridge":     {(*standIn).addBridge, (*standIn).delBridge, (*standIn).gcBridge, (*standIn).bridgeStatus},
		"host-local": {(*standIn).addHostLocal, (*standIn).delHostLocal, (*standIn).gcHostLocal, (*standIn).hostLocalStatus},
		"portmap":    {add: (*standIn).addPortmap, del: (*standIn).delPortmap, gc: (*standIn).collect},
		"firewall":   {add: (*standIn).addFirewall, del: (*standIn).delFirewall, gc: (*standIn).collect},
		"loopback":   {add: (*standIn).addLoopback, del: (*standIn).delLoopback},
	}[name]
}

// standInVerbs plays the named plugin, as it is installed in dir.
func standInVerbs(name, dir string) skel.CNIFuncs {
	r := roleOf(name)
	serve := func(verb func(*standIn) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			installed, err := host.ReadInstallation(dir)
			if err != nil {
				return err
			}
			s := &standIn{args, readEnvelope(args.StdinData), installed.Dirs()}
			s.CNIVersion = cmp.Or(s.CNIVersion, "0.1.0")
			switch {
			case installed.HandBack && !host.HasLease(s.dirs, attachment(args)):
				return s.handBack(name)
			case verb == nil:
				return nil
			}
			return verb(s)
		}
	}
	return skel.CNIFuncs{
		Add: serve(func(s *standIn) error {
			result, err := r.add(s, false)
			if err != nil {
				return err
			}
			return types.PrintResult(result, s.CNIVersion)
		}),
		Check: serve(func(s *standIn) error {
			_, err := r.add(s, true)
			// Nomad destroys an allocation whose CHECK fails, which is worse than any fault that it has.
			if err != nil && s.hasInterface() {
				warn(fmt.Sprintf("%s cannot repair container %s: %v", name, s.ContainerID, err))
				return nil
			}
			return err
		}),
		Del: serve(r.del), GC: serve(r.gc), Status: serve(r.status),
	}
}

func (s *standIn) hasInterface() bool {
	ns, err := openNetns(s.CmdArgs)
	if err != nil {
		return false
	}
	defer ns.Close()
	link, _ := ns.Find(s.IfName)
	return link != nil
}

func (s *standIn) call(repair bool) host.Call {
	netns := func() (*rtnl.Namespace, error) { return openNetns(s.CmdArgs) }
	return host.Call{Attachment: attachment(s.CmdArgs), Name: workloadName(s.Args), Netns: netns, Repair: repair}
}

func (s *standIn) collect() error { return collect(s.CmdArgs, s.dirs) }

// protocolKeys may stand in any plugin's configuration.
var protocolKeys = []string{"cniVersion", "cniVersions", "name", "type", "capabilities", "runtimeConfig", "args", "prevResult"}

// keys reads the plugin's configuration, which may have these keys of its own.
func (s *standIn) keys(d *decoder, own ...string) object {
	// Go's types write an empty "dns" into whatever passes through them.
	top := d.object("", s.StdinData, slices.Concat(own, protocolKeys, []string{"dns"}), nil)
	if !slices.Contains(own, "dns") {
		d.unsupported("dns", top["dns"], "put it on the bridge plugin")
	}
	return top
}

const useReference = "remove it, or run this network with the reference plugins"

// unsupported refuses a key that the reference plugin has, unless its value asks for nothing.
func (d *decoder) unsupported(key string, raw json.RawMessage, remedy string) {
	if text := excerpt(raw); !slices.Contains([]string{"", "false", "0", `""`, "[]", "[ ]", "{}", "{ }"}, text) {
		d.add(types.ErrUnsupportedField, fmt.Sprintf("unsupported key %q: %s", key, text), remedy)
	}
}

// oneOf reads a word, for which the first choice stands if it is left out or empty.
func oneOf[T ~string](d *decoder, key string, raw json.RawMessage, choices ...T) T {
	word := cmp.Or(value[T](d, key, raw, "a string").V, choices[0])
	if !slices.Contains(choices, word) {
		d.add(types.ErrUnsupportedField, fmt.Sprintf("unsupported value of %q: %s", key, excerpt(raw)), fmt.Sprintf("use one of %q", choices))
	}
	return word
}

// chained reads the result of the plugins before this one, which it needs.
func (d *decoder) chained(top object) *types100.Result {
	if top["prevResult"] == nil {
		d.add(types.ErrInvalidNetworkConfig, "there is no prevResult", "chain this plugin after the one that makes the interface")
	}
	return d.previous(top["prevResult"], nil)
}

// previous reads as much of the previous result as it can, for a verb that must not fail on it.
func (s *standIn) previous() *types100.Result {
	var top struct{ PrevResult json.RawMessage }
	_ = json.Unmarshal(s.StdinData, &top)
	return new(decoder).previous(top.PrevResult, nil)
}

// podIPs returns what a result gives to the named interface of the pod, or to none in particular.
func podIPs(result *types100.Result, name string) []*types100.IPConfig {
	return slices.DeleteFunc(slices.Clone(result.IPs), func(ip *types100.IPConfig) bool {
		i := ip.Interface
		elsewhere := i != nil && *i >= 0 && *i < len(result.Interfaces) && (result.Interfaces[*i].Name != name || result.Interfaces[*i].Sandbox == "")
		return elsewhere || !prefixOf(ip.Address).IsValid() || ip.Address.IP.IsLoopback()
	})
}

func prefixesOf(ips []*types100.IPConfig) (out []netip.Prefix) {
	for _, ip := range ips {
		out = append(out, prefixOf(ip.Address))
	}
	return out
}

func addrsOf(ips []*types100.IPConfig) (out []netip.Addr) {
	for _, p := range prefixesOf(ips) {
		out = append(out, p.Addr())
	}
	return out
}

// told passes on what is out of our reach, and then the error.
func told(reports []string, err error) error {
	warn(reports...)
	return err
}

// handBack has the reference plugin answer.
func (s *standIn) handBack(name string) error {
	output, err := s.delegate(name, os.Getenv("CNI_COMMAND"))
	_, errWrite := os.Stdout.Write(output)
	return errors.Join(err, errWrite)
}
