//go:build linux

package policy

import (
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"
)

const (
	appsPerNamespace = 10
	replicas         = 10
	port             = 8080
)

// An api plays the API server for a cluster whose pod i is a replica of app i/replicas. Each app has one policy.
type api struct {
	pods int
	// events are changes of Pods, for the watch.
	events chan string
}

func namespaceOf(app int) string { return fmt.Sprint("team-", app/appsPerNamespace) }

// pod is as large as a Deployment's usually is. With no addresses, it has not started yet.
func pod(i, app int, addresses bool) string {
	ips := ""
	if addresses {
		ips = fmt.Sprintf(`{"ip":"10.129.%d.%d"},{"ip":"fd44:0:0:1::%x"}`, i/250, 1+i%250, 1+i)
	}
	return fmt.Sprintf(`{"metadata":{"namespace":%q,"name":"pod-%d","uid":"00000000-0000-0000-0000-%012[2]d","resourceVersion":"1",`+
		`"creationTimestamp":"2026-01-01T00:00:00Z","labels":{"app":"app-%d","pod-template-hash":"7d4b9c8f6d","app.kubernetes.io/part-of":"shop",`+
		`"app.kubernetes.io/version":"1.2.3","app.kubernetes.io/managed-by":"Helm"},"managedFields":[{"fieldsV1":{%s"f:spec":{}}}]},`+
		`"spec":{"containers":[{"ports":[{"name":"http","containerPort":%d,"protocol":"TCP"}]}]},"status":{"phase":"Running","podIPs":[%s]}}`,
		namespaceOf(i/replicas), i, app%appsPerNamespace, strings.Repeat(`"f:a-field-of-the-pod":{".":{}},`, 150), port, ips)
}

// policy admits the app's two forerunners and a tenth of all namespaces. It lets the app dial the next app in any namespace, and a few ranges.
func policy(app int) string {
	selects := func(k int) string {
		return fmt.Sprintf(`{"matchLabels":{"app":"app-%d"}}`, (app+k+appsPerNamespace)%appsPerNamespace)
	}
	return fmt.Sprintf(`{"metadata":{"namespace":%q,"name":"app-%d","resourceVersion":"1"},"spec":{"podSelector":%s,"ingress":[`+
		`{"from":[{"namespaceSelector":{"matchLabels":{"zone":"zone-%d"}}}],"ports":[{"port":9090}]},`+
		`{"from":[{"podSelector":%s},{"podSelector":%s}],"ports":[{"port":443},{"port":"http"}]}],"egress":[`+
		`{"to":[{"ipBlock":{"cidr":"172.16.0.0/12","except":["172.17.%d.0/24"]}}],"ports":[{"port":5432},{"protocol":"UDP","port":53}]},`+
		`{"to":[{"namespaceSelector":{},"podSelector":%s}],"ports":[{"port":"http"}]}]}}`,
		namespaceOf(app), app, selects(0), app/appsPerNamespace%10, selects(-2), selects(-1), app%250, selects(1))
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind := path.Base(r.URL.Path)
	if r.FormValue("watch") != "" {
		events := map[string]chan string{"pods": a.events}[kind]
		for {
			w.(http.Flusher).Flush()
			select {
			case event := <-events:
				fmt.Fprintln(w, event)
			case <-r.Context().Done():
				return
			}
		}
	}
	from, _ := strconv.Atoi(r.FormValue("continue")) // none is zero
	end, item := 1, func(int) string { return `{"metadata":{"name":"node"}}` }
	switch apps := a.pods / replicas; kind {
	case "pods":
		end, item = a.pods, func(i int) string { return pod(i, i/replicas, true) }
	case "namespaces":
		end, item = (apps+appsPerNamespace-1)/appsPerNamespace, func(i int) string {
			return fmt.Sprintf(`{"metadata":{"name":"team-%d","labels":{"zone":"zone-%d"}}}`, i, i%10)
		}
	case "networkpolicies":
		end, item = apps, policy
		if team, err := strconv.Atoi(strings.TrimPrefix(path.Base(path.Dir(r.URL.Path)), "team-")); err == nil {
			from, end = team*appsPerNamespace, min(apps, (team+1)*appsPerNamespace)
		}
	}
	next := ""
	if limit, _ := strconv.Atoi(r.FormValue("limit")); limit > 0 && from+limit < end {
		end, next = from+limit, strconv.Itoa(from+limit)
	}
	var items []string
	for i := from; i < end; i++ {
		items = append(items, item(i))
	}
	fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1","continue":%q},"items":[%s]}`, next, strings.Join(items, ","))
}
