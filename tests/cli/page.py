"""Opens a page of `sledger report` in headless Chromium, uses it, and prints what it saw as JSON.

Usage: page.py PAGE. Screenshots and a PDF are left beside the page.
"""

import base64
import json
import os
import shutil
import sys
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By


def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync hide-scrollbars"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)


def look(driver, page, width):
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    driver.get(page.as_uri())
    height = driver.execute_script("return document.documentElement.scrollHeight")
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen | {"height": height})

    bar = driver.find_element(By.CSS_SELECTOR, "#efficiency .bar")
    webdriver.ActionChains(driver).move_to_element(bar).perform()
    tip = driver.find_element(By.ID, "tip").text
    driver.save_screenshot(str(page.with_suffix(f".{width}.png")))
    table = driver.find_elements(By.CSS_SELECTOR, "#consumers table")[-1]
    orders = []
    for _ in range(2):
        table.find_elements(By.TAG_NAME, "button")[1].click()
        orders.append([cell.text for cell in table.find_elements(By.CSS_SELECTOR, "td:first-child")])
    return {
        "tip": tip,
        "orders": orders,
        "overflow": driver.execute_script("return document.documentElement.scrollWidth - innerWidth"),
        "requests": driver.execute_script("return performance.getEntriesByType('resource').length"),
        "foreign_elements": len(driver.find_elements(By.CSS_SELECTOR, "img, b")),
        "console": driver.get_log("browser"),
    }


if __name__ == "__main__":
    with browser() as chromium:
        path = Path(sys.argv[1]).resolve()
        print(json.dumps([look(chromium, path, width) for width in (1200, 375)]))
        path.with_suffix(".pdf").write_bytes(base64.b64decode(chromium.print_page()))
