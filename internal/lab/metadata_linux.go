package lab

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
)

// metadataAddr is where the lab's metadata service is: near the real address, and never at it.
func metadataAddr(p cluster.Provider, f cluster.Family) netip.Addr {
	bytes := fleet.MetadataAddr(p, f).AsSlice()
	bytes[len(bytes)-1] = 0x42
	a, _ := netip.AddrFromSlice(bytes)
	return a
}

// metadataEnv points the clouds' SDKs at the lab's service, as a node reaches it.
func metadataEnv(p cluster.Provider, n *fleet.Node) []string {
	own := n.NICs[0].Addresses[0].Addr()
	at := netip.AddrPortFrom(metadataAddr(p, cluster.FamilyOf(own)), 80).String()
	return []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://" + at, "AWS_EC2_METADATA_DISABLED=false", "GCE_METADATA_HOST=" + at}
}

// serveMetadata answers probes and the SDKs from the fabric, one hop from every node.
func (l *lab) serveMetadata() {
	provider := l.Cluster.Network.Provider.V
	if !provider.IsCloud() {
		return
	}
	for _, f := range cluster.Families() {
		l.fabric.own(metadataAddr(provider, f))
	}
	l.fabric.try("answer probes", func() error {
		return answerProbes(l.fabric.Net, fleet.Host{Kind: cluster.MetadataParty}, func(c net.Conn, from netip.Addr) bool {
			n := l.instance(from)
			if n == nil || provider != cluster.AWS {
				return n != nil
			}
			hops := n.Pool.MetadataHopLimit.V
			if from.Is4() {
				return ipv4.NewConn(c).SetTTL(hops) == nil
			}
			return ipv6.NewConn(c).SetHopLimit(hops) == nil
		})
	})
	l.fabric.try("serve metadata", func() error {
		listener, err := listenIn(l.fabric.Net, 80)
		if err == nil {
			server := &http.Server{Handler: http.HandlerFunc(l.metadata), ReadHeaderTimeout: 10 * time.Second}
			go func() { _ = server.Serve(listener) }() // until the lab's process ends
		}
		return err
	})
}

// instance returns the node that the cloud assigned the address to, or nil.
func (l *lab) instance(a netip.Addr) *fleet.Node {
	if i := slices.IndexFunc(l.Nodes, func(n *fleet.Node) bool { return n.Assigned(a) }); i >= 0 {
		return l.Nodes[i]
	}
	return nil
}

func (l *lab) metadata(w http.ResponseWriter, r *http.Request) {
	const token = "lab"
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // the server wrote it
	n, aws := l.instance(from.Addr().Unmap()), l.Cluster.Network.Provider.V == cluster.AWS
	var items map[string][]string
	switch {
	case n == nil, !aws && r.Header.Get("Metadata-Flavor") != "Google":
		http.Error(w, "forbidden", http.StatusForbidden)
		return
	case !aws:
		w.Header().Set("Metadata-Flavor", "Google")
		items = gceItems(n)
	case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token":
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
		items = map[string][]string{r.URL.Path: {token}}
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
		http.Error(w, "no token", http.StatusUnauthorized)
		return
	default:
		items = l.ec2Items(n)
	}
	if lines := items[r.URL.Path]; len(lines) > 0 {
		_, _ = io.WriteString(w, strings.Join(lines, "\n")) // a client that left needs no answer
	} else {
		http.NotFound(w, r)
	}
}

func gceItems(n *fleet.Node) map[string][]string {
	const dir = "/computeMetadata/v1/instance/network-interfaces/0/ip-aliases/"
	items := map[string][]string{}
	if n.Pool.Pods.Addresses.V == cluster.GCPAlias {
		for i, b := range n.Blocks {
			items[dir], items[dir+strconv.Itoa(i)] = append(items[dir], strconv.Itoa(i)), []string{b.String()}
		}
	}
	return items
}

func (l *lab) ec2Items(n *fleet.Node) map[string][]string {
	const root = "/latest/meta-data/"
	items := map[string][]string{}
	add := func(path string, value fmt.Stringer) { items[root+path] = append(items[root+path], value.String()) }
	add("mac", l.nics[n.NICs[0]].Attrs().HardwareAddr)
	for device, nic := range n.NICs {
		if nic.Subnet == nil {
			continue
		}
		mac := l.nics[nic].Attrs().HardwareAddr.String() + "/"
		const macs = "network/interfaces/macs/"
		items[root+macs] = append(items[root+macs], mac)
		items[root+macs+mac+"device-number"] = []string{strconv.Itoa(device)}
		item := func(p netip.Prefix, ipv4, ipv6 string) string {
			return macs + mac + cluster.Pick(cluster.FamilyOf(p.Addr()), ipv4, ipv6)
		}
		for _, p := range nic.Assigned { // its own addresses come first
			if p.IsSingleIP() {
				add(item(p, "local-ipv4s", "ipv6s"), p.Addr())
			} else {
				add(item(p, "ipv4-prefix", "ipv6-prefix"), p)
			}
		}
		for _, p := range nic.Subnet.CIDRs.Values() {
			add(item(p, "subnet-ipv4-cidr-block", "subnet-ipv6-cidr-blocks"), p)
		}
		for _, p := range l.Cluster.Network.CIDRs.Values() {
			add(item(p, "vpc-ipv4-cidr-blocks", "vpc-ipv6-cidr-blocks"), p)
		}
	}
	return items
}
