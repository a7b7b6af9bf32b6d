package multus

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

const (
	networksKey       = "k8s.v1.cni.cncf.io/networks"
	defaultNetworkKey = "v1.multus-cni.io/default-network"
	// multusNamespace is where Multus looks for a pod's own cluster network.
	multusNamespace = "kube-system"

	shortForm = "write NAMESPACE/NAME@INTERFACE, of which only the name is needed, and commas between networks"
	jsonForm  = `write a list such as [{"name": "storage", "ips": ["10.1.0.7/24"]}], or only names with commas between them`
)

var (
	label = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)
	// An object's name may hold dots, but only the JSON form can ask for it then.
	objectName    = regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`)
	interfaceName = regexp.MustCompile(`^[^/:\s\x00]{1,15}$`)
)

// A selection is an entry of the annotation, in the types that Multus decodes it to.
type selection struct {
	Name, Namespace, MAC string
	Interface            string
	OldInterface         string `json:"interfaceRequest"`
	IPs                  []string
	DefaultRoute         []string                   `json:"default-route"`
	Args                 map[string]json.RawMessage `json:"cni-args"`
	PortMappings         []struct{ HostPort, ContainerPort int }
}

// An annotation is the reader of one.
type annotation struct {
	*cluster.Attachments
	namespace        string
	insteadOfCluster bool
	// interfaces and gateways are those that are taken.
	interfaces map[string]bool
	gateways   []netip.Addr
}

// Attachments reads what the annotations of a pod in the namespace ask for.
func Attachments(annotations field.Field, namespace string) cluster.Attachments {
	var out cluster.Attachments
	further := annotation{Attachments: &out, namespace: namespace, interfaces: map[string]bool{"lo": true, "eth0": true}}
	further.read(annotations.Key(networksKey))

	before := len(out.List)
	first := annotation{Attachments: &out, namespace: multusNamespace, insteadOfCluster: true, interfaces: map[string]bool{}}
	if first.read(annotations.Key(defaultNetworkKey)); len(out.List) > before+1 {
		out.Faults.Addf(out.List[before+1].Pos, "keep one", "it names more than one cluster network")
	}
	return out
}

func (a *annotation) read(f field.Field) {
	if !f.Given() {
		return
	}
	if a.Pos = a.Pos.Or(f.Pos); !isText(f, &a.Faults) {
		return
	}
	if !strings.ContainsAny(f.Node.Text, `[{"`) {
		for item := range strings.SplitSeq(f.Node.Text, ",") {
			a.short(strings.TrimSpace(item), f.Pos)
		}
		return
	}
	var list []selection
	root, err := decode(f, &list)
	if err != nil {
		a.Faults.Addf(f.Pos, jsonForm, "%v", err)
		return
	}
	for i, s := range list {
		a.add(s, field.Root(root.Items[i], &a.Faults))
	}
}

func (a *annotation) short(item string, at cluster.Pos) {
	namespace, rest, qualified := strings.Cut(item, "/")
	if !qualified {
		namespace, rest = "", item
	}
	name, link, _ := strings.Cut(rest, "@")
	s := selection{Namespace: strings.TrimSpace(namespace), Name: strings.TrimSpace(name), Interface: strings.TrimSpace(link)}
	switch {
	case item == "":
		a.Faults.Addf(at, "remove the spare comma", "one of its entries is empty")
	case !label.MatchString(s.Name) || strings.Contains(link, "@"):
		a.Faults.Addf(at, shortForm, "%s does not name a network in lower-case letters, digits and dashes", document.Quote(item))
	default:
		a.add(s, field.Root(&document.Node{Kind: document.Mapping, Pos: at}, &a.Faults))
	}
}

// add takes in an entry, which stands in the file as f.
func (a *annotation) add(s selection, f field.Field) {
	namespace := cmp.Or(s.Namespace, a.namespace)
	switch {
	case s.Name == "":
		a.Faults.Addf(f.Pos, `give it a "name"`, "one of its entries names no network")
		return
	case !objectName.MatchString(s.Name):
		a.Faults.Addf(f.AnyCase("name").Pos, `write the name alone, and give "namespace" and "interface" beside it`, "a network's name cannot be %s", document.Quote(s.Name))
		return
	case s.Namespace != "" && !label.MatchString(s.Namespace):
		a.Faults.Addf(f.AnyCase("namespace").Pos, "write it in lower-case letters, digits and dashes", "a namespace cannot be %s", document.Quote(s.Namespace))
		return
	}
	link, at := cmp.Or(s.Interface, s.OldInterface, fmt.Sprint("net", len(a.List)+1)), f.AnyCase("interface").Pos
	switch {
	case !interfaceName.MatchString(link) || len(link) > 15 || link == "." || link == "..":
		a.Faults.Addf(at, `use at most 15 characters, without spaces, "/" or ":"`, "an interface's name cannot be %s", document.Quote(link))
	case a.interfaces[link]:
		a.Faults.Addf(at, "name another; those that are not named are net1, net2 and so on, by their place", "the pod has an interface %s already", document.Quote(link))
	}
	a.interfaces[link] = true
	if _, err := net.ParseMAC(s.MAC); s.MAC != "" && err != nil {
		a.Faults.Addf(f.AnyCase("mac").Pos, "write one like 02:00:00:00:00:07", "%s is not a MAC address", document.Quote(s.MAC))
	}
	one := cluster.Attachment{
		Pos: f.AnyCase("name").Pos, Network: namespace + "/" + s.Name, InsteadOfCluster: a.insteadOfCluster, Gateways: a.defaultRoute(f.AnyCase("default-route")),
	}
	for _, item := range f.AnyCase("ips").Items() {
		if p := field.Read(item, lenient); p.IsSet() {
			one.Addresses = append(one.Addresses, p)
		}
	}
	a.List = append(a.List, one)
}

func (a *annotation) defaultRoute(f field.Field) (list cluster.List[netip.Addr]) {
	if !f.Given() {
		return list
	}
	list.Source = cluster.Source{Pos: f.Pos, Origin: cluster.Written}
	for _, item := range f.Items() {
		gateway := item.Addr()
		if !gateway.IsSet() {
			continue
		}
		if family := cluster.FamilyOf(gateway.V); slices.ContainsFunc(a.gateways, func(have netip.Addr) bool { return cluster.FamilyOf(have) == family }) {
			a.Faults.Addf(item.Pos, "keep one gateway in each family", "it asks for a second %s default route", family.Title())
		}
		a.gateways, list.Items = append(a.gateways, gateway.V), append(list.Items, gateway)
	}
	return list
}
