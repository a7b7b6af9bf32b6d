package check_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

const underMultus = `
apiVersion: plumbline/v1
network:
  subnets: [{name: lan, cidrs: 10.0.0.0/24, egress: nat-gateway}]
  peers: [{name: office, cidrs: 172.16.0.0/16}]
services: {cidrs: 10.96.0.0/16}
pods: {cidrs: 10.244.0.0/16, alongside: multus}`

// definition is a NetworkAttachmentDefinition, whose config is the last line or lines.
func definition(name, config string) string {
	namespace, name, _ := strings.Cut(name, "/")
	return fmt.Sprintf("\n---\napiVersion: k8s.cni.cncf.io/v1\nkind: NetworkAttachmentDefinition\nmetadata: {namespace: %s, name: %s}\nspec:\n  config: %s", namespace, name, config)
}

func macvlan(name, master, ipam, comment string) string {
	return definition(name, fmt.Sprintf(`'{"cniVersion": "1.0.0", "type": "macvlan", "master": %q, "ipam": {%s}}' %s`, master, ipam, comment))
}

func hostLocal(subnet string) string {
	return fmt.Sprintf(`"type": "host-local", "subnet": %q`, subnet)
}

func ourNetwork(name, settings, comment string) string {
	return definition(name, fmt.Sprintf(`'{"cniVersion": "1.0.0", "type": "plumbline-cni", %s}' %s`, settings, comment))
}

func asking(name, networks string) string {
	return fmt.Sprintf("\n---\napiVersion: v1\nkind: Pod\nmetadata:\n  namespace: shop\n  name: %s\n  annotations:\n    k8s.v1.cni.cncf.io/networks: %s", name, networks)
}

var san = macvlan("shop/san", "eth1", hostLocal("192.168.7.0/24"), "")

func TestAttachments(t *testing.T) {
	const overlapError, overlapWarning = "# error attachment-overlap", "# warning attachment-overlap"
	runFindingCases(t,
		finds("another namespace's network", underMultus+macvlan("infra/san", "eth1", "", "")+asking("db", "san@san0 # error network-missing"), "san@ => infra/san@"),
		finds("a name in JSON", underMultus+san+asking("db", `'[{"name": "sna"}]' # error network-missing`), "sna => san"),
		finds("no definitions", underMultus+asking("db", "san # warning network-missing")),
		finds("no Multus", strings.Replace(underMultus, "multus", "[]", 1)+san+asking("db", "san # warning multus-missing"), "alongside: [] => alongside: multus"),
		finds("the host's network", underMultus+san+asking("db", "san # warning no-effect\nspec: {hostNetwork: true}"), "true => false"),

		finds("the pods' range", underMultus+macvlan("shop/san", "eth1", hostLocal("10.244.8.0/24"), overlapError), "10.244.8 => 10.245.8"),
		finds("the Services' range", underMultus+macvlan("shop/san", "eth1", `"type": "whereabouts", "range": "10.96.1.10-10.96.1.20/24"`, overlapError),
			"10.96.1.10-10.96.1.20 => 10.97.1.10-10.97.1.20"),
		finds("a peer", underMultus+macvlan("shop/san", "eth1", `"type": "static", "addresses": [{"address": "172.16.0.5/24"}]`, overlapWarning), "172.16.0.5 => 172.17.0.5"),
		finds("all of the nodes' subnet", underMultus+macvlan("shop/lan", "eth0", hostLocal("10.0.0.0/24"), overlapWarning),
			`/24"} => /24", "rangeStart": "10.0.0.200"}`, `"host-local", "subnet" => "whereabouts", "exclude": ["10.0.0.0/25"], "range"`),
		finds("ours in the nodes' subnet", underMultus+ourNetwork("shop/lan", `"cidrs": "10.0.0.128/25"`, overlapError), "10.0.0.128 => 10.0.1.128"),
		finds("two of ours", underMultus+ourNetwork("shop/a", `"cidrs": "10.7.0.0/24"`, "")+ourNetwork("web/b", `"cidrs": "10.7.0.0/24"`, overlapError), "name: b} => name: a}"),
		finds("ours under one name", underMultus+ourNetwork("shop/a", `"cidrs": "10.7.0.0/24"`, "")+
			strings.Replace(ourNetwork("web/a", `"cidrs": "10.8.0.0/24"`, ""), "a}", "a} # error attachment-invalid", 1), "10.8.0 => 10.7.0"),
		finds("one pool twice", underMultus+macvlan("shop/a", "eth1", hostLocal("10.7.0.0/24")+`, "rangeEnd": "10.7.0.99"`, "")+
			macvlan("shop/b", "eth1", hostLocal("10.7.0.0/24")+`, "rangeStart": "10.7.0.99"`, overlapWarning), `Start": "10.7.0.99 => Start": "10.7.0.100`),
		finds("one range on two links of a pod", underMultus+san+macvlan("shop/b", "eth2", hostLocal("192.168.7.0/24"), overlapError)+asking("db", "san, b")),
		finds("a route", underMultus+macvlan("shop/san", "eth1", `"routes": [{"dst": "10.96.0.0/24"}]`, overlapWarning), "10.96.0.0/24 => 10.0.0.0/8"),
		finds("a fixed address in the pods' range", underMultus+macvlan("shop/san", "eth1", `"type": "static"`, "")+
			asking("db", `'[{"name": "san", "ips": ["10.244.0.9/24"]}]' `+overlapError), "10.244.0.9 => 10.7.0.9"),
		finds("a fixed address twice", underMultus+san+asking("a", `'[{"name": "san", "ips": ["192.168.7.9"]}]'`)+
			asking("b", `'[{"name": "san", "ips": ["192.168.7.9/24"]}]' `+overlapWarning), "7.9/24 => 7.10/24"),

		finds("the annotation's default route", underMultus+san+asking("db", `'[{"name": "san", "default-route": ["192.168.7.1"]}]' # warning default-route-moves`),
			`, "default-route": ["192.168.7.1"] => `),
		finds("a network's default route", underMultus+definition("shop/san",
			`'{"plugins": [{"type": "macvlan", "ipam": {"routes": [{"dst": "::/0"}]}}]}' # warning default-route-moves`), `}}]} => }}, {"type": "sbr"}]}`),
		finds("our default route", underMultus+ourNetwork("shop/a", `"cidrs": "10.7.0.0/24", "defaultRoute": true`, "# warning default-route-moves"), "true => false"),
		finds("another cluster network", underMultus+macvlan("kube-system/lan", "eth1", `"routes": [{"dst": "0.0.0.0/0"}]`, "")+
			asking("db", "''\n    v1.multus-cni.io/default-network: lan # warning default-route-moves")),

		finds("a definition that is not JSON", underMultus+definition("shop/san", `'{"type": "macvlan",}' # error attachment-invalid`)+asking("db", "san"), `",} => "}`),
		finds("a key that ours refuses", underMultus+ourNetwork("shop/a", `"cidrs": "10.7.0.0/24", "ipMasq": true`, "# warning attachment-invalid"), "ipMasq => masquerade"),
		finds("an address that ours lacks", underMultus+ourNetwork("shop/a", `"cidrs": "10.7.0.0/24"`, "")+
			asking("db", `'[{"name": "a", "ips": ["10.8.0.9"]}]' # error annotation-invalid`), "10.8.0.9 => 10.7.0.9"),
	)
}

func TestAMalformedAnnotationIsAFindingAtItsLine(t *testing.T) {
	for annotation, says := range map[string]string{
		`san,`:                                   "empty",
		`SAN`:                                    "lower-case",
		`a/b/c`:                                  `"a/b/c"`,
		`san@a@b`:                                `"san@a@b"`,
		`san@sixteen-letters-`:                   "15 characters",
		`san@eth0`:                               `"eth0" already`,
		`san@net2, san`:                          `"net2" already`,
		`[{name: san}]`:                          "expected a string",
		`'[{"name": "san"}'`:                     "not JSON",
		`'{"name": "san"}'`:                      "JSON object",
		`'["san"]'`:                              "JSON string",
		`'[null]'`:                               "names no network",
		`'[{"name": "shop/san"}]'`:               `"namespace"`,
		`'[{"name": "san\u001b[m"}]'`:            `\x1b`,
		`'[{"name": "san", "ips": "10.0.0.1"}]'`: `"ips" cannot be`,
		`'[{"name": "san", "ips": ["ten"], "mac": "x"}]'`:          `MAC address (write one like 02:00:00:00:00:07); ips[0]`,
		"|\n      [{\"name\": \"san\",\n        \"mac\": \"zz\"}]": `"zz"`,
	} {
		text := underMultus + san + asking("db", annotation)
		result, err := surveyed(text)
		if err != nil {
			t.Errorf("%s: %v", annotation, err)
			continue
		}
		var got []string
		for _, f := range result.Findings {
			got = append(got, fmt.Sprint(f.Severity, " ", f.ID, " ", f.Position.Line))
		}
		want := []string{fmt.Sprint("error annotation-invalid ", 1+strings.Count(text, "\n"))}
		if !slices.Equal(got, want) || !strings.Contains(strings.ToLower(result.Findings[0].Message), strings.ToLower(says)) {
			t.Errorf("%s: want %q, which says %s; got %+v", annotation, want, says, result.Findings)
		}
	}
}

// Whatever the two strings hold, the files are read and checked.
func FuzzAttachments(f *testing.F) {
	f.Add(`san@a, x/y`, `{"type": "macvlan", "ipam": {"type": "whereabouts", "range": "10.1.0.1-10.1.0.9/24", "exclude": ["10.1.0.2"]}}`)
	f.Add(`[{"name": "san", "ips": ["::ffff:1.2.3.4/120"], "default-route": []}, {"name": "a", "name": "b"}]`, `{"plugins": [null, {"type": "plumbline-cni", "cidrs": 1}]}`)
	f.Add(`[null, {}]`, `{"type": "bridge", "ipam": {"type": "host-local", "ranges": [[{"subnet": "fd00::/64", "rangeEnd": "1.1.1.1"}]], "routes": [7]}}`)
	f.Add(" ", "null")
	f.Fuzz(func(t *testing.T, annotation, config string) {
		text := underMultus + definition("shop/san", strconv.QuoteToASCII(config)) + asking("db", strconv.QuoteToASCII(annotation))
		if _, err := surveyed(text); err != nil && utf8.ValidString(annotation+config) && !strings.Contains(annotation+config, "{{") {
			t.Errorf("%s\n%v", text, err)
		}
	})
}
