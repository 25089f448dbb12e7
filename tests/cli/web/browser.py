"""Drives the portal in headless Chromium.

browser.py look URL AXE PATH...   opens each page in each view, and prints the faults as JSON
browser.py use URL                uses it, says what it sees, and asks its caller for changes
"""

import base64
import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

sys.path.append(str(Path(__file__).parent.parent))
from page import browser  # noqa: E402

VIEWS = {"desktop": (1280, "light"), "phone": (375, "light"), "dark": (1280, "dark")}
AXE = """const done = arguments[0];
axe.run({resultTypes: ["violations"]}).then(({violations}) => done(violations
  .filter(({impact}) => ["serious", "critical"].includes(impact))
  .map(({id, nodes}) => `${id}: ${nodes[0].html}`)));"""
CHECKS = {
    "it is wider than the screen": "document.documentElement.scrollWidth > innerWidth",
    "a user's text became an element": "!!document.querySelector('main img, main b, main script')",
    "it fetched from elsewhere": "performance.getEntriesByType('resource').some(it => !it.name.startsWith(origin))",
    "its script did not run": "!document.querySelector('.scripted')",
}


def set_view(driver, width, scheme, height=900):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})


def look(driver, origin, axe, *paths):
    faults, views, pictures = [], 0, os.environ.get("SLEDGER_SCREENSHOTS")
    for number, path in enumerate(paths):
        driver.get(origin + path)
        driver.execute_script(Path(axe).read_text())
        for view, (width, scheme) in VIEWS.items():
            set_view(driver, width, scheme)
            found = [fault for fault, check in CHECKS.items() if driver.execute_script(f"return {check}")]
            found += driver.execute_async_script(AXE)
            # Chromium logs the status of a page that refuses, which is the page's due.
            own_status = re.escape(driver.current_url) + r" - .* status of 40[04] "
            found += [entry["message"] for entry in driver.get_log("browser") if not re.match(own_status, entry["message"])]
            faults += [f"{path}, {view}: {fault}" for fault in found]
            views += 1
            if pictures:
                set_view(driver, width, scheme, driver.execute_script("return document.documentElement.scrollHeight"))
                driver.save_screenshot(f"{pictures}/{number:02}-{view}.png")
        if pictures:
            Path(f"{pictures}/{number:02}.pdf").write_bytes(base64.b64decode(driver.print_page()))
    print(json.dumps({"views": views, "faults": faults}))


def use(driver, origin):
    def text_of(selector):
        return " ".join(it.text for it in driver.find_elements(By.CSS_SELECTOR, selector))

    def await_text(selector, part):
        wait = WebDriverWait(driver, 60, 0.1, [StaleElementReferenceException])
        return wait.until(lambda _: part in (text := text_of(selector)) and text)

    def press(*keys):
        ActionChains(driver).send_keys(*keys).perform()

    print("address:", driver.current_url.removeprefix(origin))
    press(Keys.TAB)
    print("first stop:", driver.switch_to.active_element.text)
    press("/", "7", Keys.ENTER)
    print("searched:", await_text("h1", "Job 7"))

    driver.execute_cdp_cmd("Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]})
    driver.find_element(By.CSS_SELECTOR, "#facts summary").send_keys(Keys.ENTER)
    press(Keys.TAB, Keys.ENTER)
    copied = driver.execute_async_script("navigator.clipboard.readText().then(arguments[0])")
    print("copied:", copied.split(" --server")[0])

    input("stop the server\n")
    print("banner:", await_text("#offline", "server"))
    driver.refresh()
    print("reloaded:", text_of("h1"))
    input("start the server\n")
    print("recovered:", await_text("h1", "Job 7"))
    input("end the job\n")
    print("updated:", await_text("h1", "Completed"))

    driver.get(origin + "/jobs?period=all")
    driver.find_element(By.ID, "state").send_keys("CD", Keys.ENTER)
    await_text(".heading", "COMPLETED")
    print("filtered:", driver.current_url.removeprefix(origin), text_of("td.job_id"))
    driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    driver.refresh()
    print("without scripts:", text_of("td.job_id"))


with browser() as chromium:
    task, url, *arguments = sys.argv[1:]
    set_view(chromium, *VIEWS["desktop"])
    chromium.get(url)
    {"look": look, "use": use}[task](chromium, f"http://{urlsplit(url).netloc}", *arguments)
