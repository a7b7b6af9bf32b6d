package lab

import (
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
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
)

// ec2Port is where the lab's EC2 is, at the address of its metadata service.
const ec2Port = 8773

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
	at := func(port uint16) string {
		return netip.AddrPortFrom(metadataAddr(p, cluster.FamilyOf(own)), port).String()
	}
	return append(ec2sim.Env("http://"+at(ec2Port), "http://"+at(80)), "GCE_METADATA_HOST="+at(80))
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
	if provider == cluster.AWS {
		l.startEC2()
		l.fabric.serve("EC2", ec2Port, l.ec2.Cloud)
	}
	l.fabric.serve("metadata", 80, http.HandlerFunc(l.metadata))
}

func (s *space) serve(what string, port uint16, handler http.Handler) {
	s.try("serve "+what, func() error {
		listener, err := listenIn(s.Net, port)
		if err == nil {
			server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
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
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // the server wrote it
	switch n := l.instance(from.Addr().Unmap()); {
	case n != nil && l.Cluster.Network.Provider.V == cluster.AWS:
		l.ec2.Metadata(l.instanceID(n)).ServeHTTP(w, r)
	case n == nil, r.Header.Get("Metadata-Flavor") != "Google":
		http.Error(w, "forbidden", http.StatusForbidden)
	default:
		w.Header().Set("Metadata-Flavor", "Google")
		lines := l.gceItems(n)[r.URL.Path]
		if len(lines) == 0 {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, strings.Join(lines, "\n")) // a client that left needs no answer
	}
}

func (l *lab) gceItems(n *fleet.Node) map[string][]string {
	const nic = "/computeMetadata/v1/instance/network-interfaces/0/"
	const dir = nic + "ip-aliases/"
	items := map[string][]string{}
	if n.Pool.Pods.Addresses.V == cluster.GCPAlias {
		for i, b := range n.Blocks {
			if l.Cluster.UsesInterfaceRange(n.Pool, cluster.FamilyOf(b.Addr())) {
				items[nic+"ipv6s"] = []string{b.Addr().String()}
				continue
			}
			items[dir], items[dir+strconv.Itoa(i)] = append(items[dir], strconv.Itoa(i)), []string{b.String()}
		}
	}
	return items
}
